-- The tables are SQLite's, in PostgreSQL's types: see its schema for what the columns mean.

CREATE TABLE meta (
    version integer NOT NULL,
    identity uuid NOT NULL,  -- Names the store's lock folder on each host.
    vacuumed_at float8 NOT NULL,
    corrections integer NOT NULL DEFAULT 0
);
INSERT INTO meta (version, identity, vacuumed_at) VALUES (2, gen_random_uuid(), extract(epoch FROM now()));

CREATE TABLE lanes (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest text NOT NULL UNIQUE,
    queue text NOT NULL,
    lock text,
    options text NOT NULL
);

-- Fixed-width columns come first, which saves padding.
CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state_at float8 NOT NULL,
    created_at float8 NOT NULL,
    lane integer NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    merged bigint NOT NULL DEFAULT 0,
    state smallint NOT NULL,
    runs_alone boolean NOT NULL DEFAULT FALSE,
    due_at float8,
    ended_at float8,
    running_s float8,
    token bigint,
    merged_into bigint,
    cause bigint,
    failing_since float8,
    worker text,
    dedupe_key text COLLATE "C",
    lock text COLLATE "C",
    error text,
    payload text NOT NULL,
    ended_runs integer NOT NULL DEFAULT 0,
    exit_code integer,
    worker_name text,
    lock_key text COLLATE "C",
    progress text,
    result text,
    queued_by text,
    parent bigint
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = FALSE);
CREATE INDEX jobs_in_order ON jobs (state, lane, state_at, id);
CREATE UNIQUE INDEX jobs_waiting_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (1, 2, 12);
CREATE UNIQUE INDEX jobs_running_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (4, 5);
CREATE UNIQUE INDEX jobs_locks ON jobs (lock) WHERE lock IS NOT NULL;
CREATE INDEX jobs_blocked ON jobs (lock_key, lane, state_at, id) WHERE lock_key IS NOT NULL AND state = 12;
-- The last conditions always hold. A query repeats one to choose its index: with statistics from before an
-- error storm, the planner would take either.
CREATE INDEX jobs_by_cause ON jobs (cause, lane, failing_since) WHERE cause IS NOT NULL AND lane > 0;
CREATE INDEX jobs_by_cause_id ON jobs (cause, id) WHERE cause IS NOT NULL AND state >= 0;

CREATE TABLE counters (
    shard integer NOT NULL DEFAULT 0,  -- Each connection counts in its own, so no row is hot. They fold into 0.
    bucket bigint NOT NULL,
    cause bigint NOT NULL DEFAULT 0,
    lane integer NOT NULL,
    scheduled bigint NOT NULL DEFAULT 0,
    pending bigint NOT NULL DEFAULT 0,
    processing bigint NOT NULL DEFAULT 0,
    processed bigint NOT NULL DEFAULT 0,
    failed bigint NOT NULL DEFAULT 0,
    dead bigint NOT NULL DEFAULT 0,
    cancelled bigint NOT NULL DEFAULT 0,
    enqueued bigint NOT NULL DEFAULT 0,
    succeeded bigint NOT NULL DEFAULT 0,
    failed_attempts bigint NOT NULL DEFAULT 0,
    last_start_at float8 NOT NULL DEFAULT 0,
    last_end_at float8 NOT NULL DEFAULT 0,
    last_success_at float8 NOT NULL DEFAULT 0,
    last_failure_at float8 NOT NULL DEFAULT 0,
    PRIMARY KEY (bucket, cause, lane, shard)
) WITH (fillfactor = 50);

CREATE TABLE workers (
    number bigint GENERATED ALWAYS AS IDENTITY,
    id text PRIMARY KEY,
    name text NOT NULL,
    queues text NOT NULL,
    hostname text,
    pid bigint,
    supervisor text,
    concurrency bigint NOT NULL,
    takes_work boolean NOT NULL,
    active_jobs bigint,
    processed bigint,
    failed bigint,
    hidden boolean NOT NULL DEFAULT FALSE,
    heartbeat float8 NOT NULL,
    stale_after float8 NOT NULL,
    orphan_after float8 NOT NULL,
    registered_at text NOT NULL,
    boot_id text NOT NULL,
    first_beat float8 NOT NULL,
    last_beat float8 NOT NULL,
    last_beat_at float8 NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE supervisors (
    id text PRIMARY KEY,
    max_workers integer,
    lifetime float8 NOT NULL,
    tasks text NOT NULL,
    last_beat_at float8 NOT NULL,
    last_beat float8 NOT NULL,
    boot_id text NOT NULL,
    name text NOT NULL,
    hostname text NOT NULL,
    orphan_after float8 NOT NULL,
    is_lost boolean NOT NULL DEFAULT FALSE,
    concurrency integer NOT NULL DEFAULT 1,
    schedules text NOT NULL DEFAULT '[]',
    schedules_since float8 NOT NULL DEFAULT 0,
    load_fault text
);

CREATE TABLE tasks (name text PRIMARY KEY, spec text NOT NULL, publisher text NOT NULL);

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

CREATE TABLE rates (task text PRIMARY KEY, next_at float8 NOT NULL);

CREATE TABLE pauses (queue text PRIMARY KEY, actor text NOT NULL, at float8 NOT NULL);

CREATE TABLE events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at float8 NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    message text NOT NULL,
    level text NOT NULL DEFAULT 'info',
    job bigint
);
CREATE INDEX events_by_time ON events (at);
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
