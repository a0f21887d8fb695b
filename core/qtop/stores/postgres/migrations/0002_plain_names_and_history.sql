-- Version 2: plain names, unknown counts for outside consumers, heartbeats for supervisors,
-- and attempts, output and history.
-- Every write by a version 1 producer or supervisor names something that is renamed here, and so fails whole.
-- Tables are altered and never made anew, so that they keep their owners and grants.

DROP VIEW counts;

ALTER TABLE meta RENAME COLUMN vacuumed TO vacuumed_at;
ALTER TABLE meta ADD corrections integer NOT NULL DEFAULT 0;
UPDATE meta SET version = 2;

ALTER TABLE jobs RENAME COLUMN at TO state_at;
ALTER TABLE jobs RENAME COLUMN created TO created_at;
ALTER TABLE jobs RENAME COLUMN due TO due_at;
ALTER TABLE jobs RENAME COLUMN ended TO ended_at;
ALTER TABLE jobs RENAME COLUMN suspect TO runs_alone;
ALTER TABLE jobs RENAME COLUMN twin TO dedupe_key;
ALTER TABLE jobs RENAME COLUMN heir TO merged_into;
DROP INDEX jobs_joinable;
CREATE UNIQUE INDEX jobs_waiting_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (1, 2, 12);
ALTER INDEX jobs_running_twins RENAME TO jobs_running_by_key;

ALTER TABLE tallies RENAME TO counters;
ALTER INDEX tallies_pkey RENAME TO counters_pkey;
ALTER TABLE counters RENAME COLUMN slot TO bucket;
ALTER TABLE counters RENAME COLUMN errored TO failed_attempts;
ALTER TABLE counters RENAME COLUMN last_start TO last_start_at;
ALTER TABLE counters RENAME COLUMN last_end TO last_end_at;
ALTER TABLE counters
    ALTER shard SET DEFAULT 0,
    ALTER cause SET DEFAULT 0,
    ALTER scheduled SET DEFAULT 0,
    ALTER pending SET DEFAULT 0,
    ALTER processing SET DEFAULT 0,
    ALTER processed SET DEFAULT 0,
    ALTER failed SET DEFAULT 0,
    ALTER dead SET DEFAULT 0,
    ALTER cancelled SET DEFAULT 0,
    ALTER enqueued SET DEFAULT 0,
    ALTER succeeded SET DEFAULT 0,
    ALTER failed_attempts SET DEFAULT 0,
    ALTER last_start_at SET DEFAULT 0,
    ALTER last_end_at SET DEFAULT 0,
    ADD last_success_at float8 NOT NULL DEFAULT 0,
    ADD last_failure_at float8 NOT NULL DEFAULT 0;
-- A failure group knows its latest failure. A lane whose last attempt ended later than that had a success.
UPDATE counters SET last_failure_at = latest.at FROM (
    SELECT lane, max(last_end_at) AS at FROM counters WHERE bucket = 0 AND cause > 0 GROUP BY lane
) AS latest WHERE bucket = 0 AND cause = 0 AND counters.lane = latest.lane;
UPDATE counters SET last_success_at = last_end_at
    WHERE bucket = 0 AND cause = 0 AND last_end_at > last_failure_at AND (last_failure_at > 0 OR failed_attempts = 0);

ALTER TABLE workers RENAME COLUMN active TO active_jobs;
ALTER TABLE workers RENAME COLUMN boot TO boot_id;
ALTER TABLE workers RENAME COLUMN born TO first_beat;
ALTER TABLE workers RENAME COLUMN tick TO last_beat;
ALTER TABLE workers RENAME COLUMN seen TO last_beat_at;
ALTER TABLE workers
    ALTER active_jobs DROP NOT NULL, ALTER active_jobs DROP DEFAULT,
    ALTER processed DROP NOT NULL, ALTER processed DROP DEFAULT,
    ALTER failed DROP NOT NULL, ALTER failed DROP DEFAULT;

-- A row describes a running supervisor, and none runs during a migration.
DELETE FROM supervisors;
ALTER TABLE supervisors RENAME COLUMN seen TO last_beat_at;
ALTER TABLE supervisors
    ADD last_beat float8 NOT NULL,
    ADD boot_id text NOT NULL,
    ADD name text NOT NULL,
    ADD hostname text NOT NULL,
    ADD orphan_after float8 NOT NULL,
    ADD is_lost boolean NOT NULL DEFAULT FALSE,
    ADD concurrency integer NOT NULL DEFAULT 1,
    ADD schedules text NOT NULL DEFAULT '[]',
    ADD schedules_since float8 NOT NULL DEFAULT 0,
    ADD load_fault text;

ALTER TABLE events ADD level text NOT NULL DEFAULT 'info';
ALTER TABLE events ADD job bigint;
UPDATE events SET level = 'warning'
    WHERE action IN ('lost', 'error') OR (action = 'run' AND message NOT LIKE '%) processed after %');
CREATE INDEX events_besides_runs ON events (at) WHERE action <> 'run';

CREATE TABLE runs (
    job bigint NOT NULL,
    attempt integer NOT NULL,
    started_at float8,
    ended_at float8,
    exit_code integer,
    worker text,
    worker_name text,
    error text,
    PRIMARY KEY (job, attempt)
);

CREATE TABLE outputs (
    job bigint NOT NULL,
    attempt integer NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    size integer NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (job, attempt, start)
);

CREATE TABLE history (
    at bigint NOT NULL,
    series bigint NOT NULL,
    span_s integer NOT NULL,
    enqueued bigint,
    processed bigint,
    failed bigint,
    pending bigint,
    workers bigint,
    waits bytea,
    runs bytea,
    PRIMARY KEY (span_s, at, series)
);

CREATE TABLE recorder (
    supervisor text,
    sampled_at float8 NOT NULL,
    minutes_from float8 NOT NULL
);
INSERT INTO recorder (sampled_at, minutes_from) VALUES (0, 0);

CREATE TABLE run_times (
    queue text NOT NULL,
    task text NOT NULL,
    last_run_at float8 NOT NULL,
    usual_s float8 NOT NULL,
    p95_s float8 NOT NULL,
    slow_s float8,
    slow_since float8 NOT NULL,
    runs bytea NOT NULL,
    PRIMARY KEY (queue, task)
);
CREATE INDEX run_times_of_slow_tasks ON run_times (last_run_at) WHERE slow_s IS NOT NULL;

CREATE TABLE alerts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subject text NOT NULL,
    rule text NOT NULL,
    severity text NOT NULL,
    queue text,
    task text,
    message text NOT NULL,
    started_at float8 NOT NULL,
    last_failure_at float8,
    ended_at float8
);
CREATE INDEX alerts_by_end ON alerts (ended_at);
CREATE INDEX alerts_by_subject ON alerts (subject, rule, ended_at);

CREATE TABLE acknowledgements (
    alert text NOT NULL PRIMARY KEY,
    severity text NOT NULL,
    actor text NOT NULL,
    at float8 NOT NULL,
    until float8 NOT NULL,
    dead bigint NOT NULL
);

CREATE TABLE rates (task text PRIMARY KEY, next_at float8 NOT NULL);

CREATE TABLE schedules (
    task text PRIMARY KEY,
    definition text NOT NULL,
    publishers text NOT NULL,
    declared_at float8 NOT NULL,
    job bigint NOT NULL,
    due_at float8 NOT NULL,
    planned_at float8 NOT NULL,
    missed_at float8
);

-- Version 1 kept only a job's last attempt. States 4 to 6 are running or succeeded.
ALTER TABLE jobs ADD ended_runs integer NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD exit_code integer;
ALTER TABLE jobs ADD worker_name text;
ALTER TABLE jobs ADD lock_key text COLLATE "C";
ALTER TABLE jobs ADD progress text;
ALTER TABLE jobs ADD result text;
CREATE INDEX jobs_blocked ON jobs (lock_key, lane, state_at, id) WHERE lock_key IS NOT NULL AND state = 12;
ALTER TABLE jobs ADD queued_by text;
ALTER TABLE jobs ADD parent bigint;
UPDATE jobs SET ended_runs = CASE WHEN state = 6 THEN attempts - 1
        WHEN state IN (4, 5) THEN greatest(1, attempts - 1) ELSE greatest(1, attempts) END
    WHERE attempts > CASE WHEN state BETWEEN 4 AND 6 THEN 1 ELSE 0 END
        OR (state <> 6 AND coalesce(error, output) IS NOT NULL);
INSERT INTO runs (job, attempt, started_at, ended_at, worker, error)
    SELECT id, ended_runs, ended_at - running_s, coalesce(ended_at, state_at), worker, error FROM jobs
    WHERE ended_runs > 0 AND state <> 6;
INSERT INTO outputs (job, attempt, start, stop, size, text)
    SELECT id, ended_runs + CASE WHEN state = 6 THEN 1 ELSE 0 END, 0, length(output), length(output), output
    FROM jobs WHERE output IS NOT NULL;
ALTER TABLE jobs DROP output;

-- Whoever could use the jobs can use the new tables, whichever role migrates.
DO $$
DECLARE
    added text;
    granted record;
BEGIN
    FOREACH added IN ARRAY ARRAY['runs', 'outputs', 'history', 'recorder', 'run_times', 'alerts',
            'acknowledgements', 'schedules', 'rates'] LOOP
        FOR granted IN
            SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
            FROM pg_class, aclexplode(relacl) WHERE oid = 'jobs'::regclass
        LOOP
            EXECUTE format('GRANT %s ON %I TO %s', granted.privilege_type, added, granted.role);
        END LOOP;
        EXECUTE format('ALTER TABLE %I OWNER TO %s', added,
            (SELECT relowner::regrole FROM pg_class WHERE oid = 'jobs'::regclass));
    END LOOP;
END $$;

DROP INDEX jobs_by_cause, jobs_by_cause_id;
CREATE INDEX jobs_by_cause ON jobs (cause, lane, failing_since) WHERE cause IS NOT NULL AND lane > 0;
CREATE INDEX jobs_by_cause_id ON jobs (cause, id) WHERE cause IS NOT NULL AND state >= 0;
