-- Version 2: plain names, unknown counts for outside consumers, heartbeats for supervisors,
-- and attempts, output and history.
-- Every write by a version 1 producer or supervisor names something that is renamed here, and so fails whole.

DROP VIEW counts;
DROP VIEW uncounted;

ALTER TABLE meta RENAME TO old_meta;
CREATE TABLE meta (
    version INTEGER NOT NULL,
    last_counted_id INTEGER NOT NULL,
    vacuumed_at REAL NOT NULL,
    corrections INTEGER NOT NULL DEFAULT 0
);
INSERT INTO meta (version, last_counted_id, vacuumed_at) SELECT 2, counted, vacuumed FROM old_meta;
DROP TABLE old_meta;

DROP INDEX jobs_joinable;
DROP INDEX jobs_running_twins;
ALTER TABLE jobs RENAME COLUMN at TO state_at;
ALTER TABLE jobs RENAME COLUMN created TO created_at;
ALTER TABLE jobs RENAME COLUMN due TO due_at;
ALTER TABLE jobs RENAME COLUMN ended TO ended_at;
ALTER TABLE jobs RENAME COLUMN suspect TO runs_alone;
ALTER TABLE jobs RENAME COLUMN twin TO dedupe_key;
ALTER TABLE jobs RENAME COLUMN heir TO merged_into;
CREATE UNIQUE INDEX jobs_waiting_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (1, 2, 12);
CREATE UNIQUE INDEX jobs_running_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (4, 5);

CREATE TRIGGER jobs_ids_are_not_reused AFTER DELETE ON jobs WHEN old.id > (SELECT last_counted_id FROM meta)
BEGIN
    UPDATE meta SET last_counted_id = old.id;
END;

CREATE TABLE counters (
    shard INTEGER NOT NULL DEFAULT 0,
    bucket INTEGER NOT NULL,
    cause INTEGER NOT NULL DEFAULT 0,
    lane INTEGER NOT NULL,
    scheduled INTEGER NOT NULL DEFAULT 0,
    pending INTEGER NOT NULL DEFAULT 0,
    processing INTEGER NOT NULL DEFAULT 0,
    processed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    dead INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    enqueued INTEGER NOT NULL DEFAULT 0,
    succeeded INTEGER NOT NULL DEFAULT 0,
    failed_attempts INTEGER NOT NULL DEFAULT 0,
    last_start_at REAL NOT NULL DEFAULT 0,
    last_end_at REAL NOT NULL DEFAULT 0,
    last_success_at REAL NOT NULL DEFAULT 0,
    last_failure_at REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (bucket, cause, lane, shard)
) WITHOUT ROWID;
INSERT INTO counters (bucket, cause, lane, scheduled, pending, processing, processed, failed, dead, cancelled,
        enqueued, succeeded, failed_attempts, last_start_at, last_end_at)
    SELECT slot, cause, lane, scheduled, pending, processing, processed, failed, dead, cancelled,
        enqueued, succeeded, errored, last_start, last_end FROM tallies;
DROP TABLE tallies;
-- A failure group knows its latest failure. A lane whose last attempt ended later than that had a success.
UPDATE counters SET last_failure_at = latest.at FROM (
    SELECT lane, max(last_end_at) AS at FROM counters WHERE bucket = 0 AND cause > 0 GROUP BY lane
) AS latest WHERE bucket = 0 AND cause = 0 AND counters.lane = latest.lane;
UPDATE counters SET last_success_at = last_end_at
    WHERE bucket = 0 AND cause = 0 AND last_end_at > last_failure_at AND (last_failure_at > 0 OR failed_attempts = 0);

ALTER TABLE workers RENAME TO old_workers;
CREATE TABLE workers (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    queues TEXT NOT NULL,
    hostname TEXT,
    pid INTEGER,
    supervisor TEXT,
    concurrency INTEGER NOT NULL,
    takes_work INTEGER NOT NULL,
    active_jobs INTEGER,
    processed INTEGER,
    failed INTEGER,
    hidden INTEGER NOT NULL DEFAULT FALSE,
    heartbeat REAL NOT NULL,
    stale_after REAL NOT NULL,
    orphan_after REAL NOT NULL,
    registered_at TEXT NOT NULL,
    boot_id TEXT NOT NULL,
    first_beat REAL NOT NULL,
    last_beat REAL NOT NULL,
    last_beat_at REAL NOT NULL
);
INSERT INTO workers (number, id, name, queues, hostname, pid, supervisor, concurrency, takes_work, active_jobs,
        processed, failed, hidden, heartbeat, stale_after, orphan_after, registered_at,
        boot_id, first_beat, last_beat, last_beat_at)
    SELECT number, id, name, queues, hostname, pid, supervisor, concurrency, takes_work, active,
        processed, failed, hidden, heartbeat, stale_after, orphan_after, registered_at,
        boot, born, tick, seen FROM old_workers;
DROP TABLE old_workers;

-- A row describes a running supervisor, and none runs during a migration.
DROP TABLE supervisors;
CREATE TABLE supervisors (
    id TEXT PRIMARY KEY,
    max_workers INTEGER,
    lifetime REAL NOT NULL,
    tasks TEXT NOT NULL,
    last_beat_at REAL NOT NULL,
    last_beat REAL NOT NULL,
    boot_id TEXT NOT NULL,
    name TEXT NOT NULL,
    hostname TEXT NOT NULL,
    orphan_after REAL NOT NULL,
    is_lost INTEGER NOT NULL DEFAULT FALSE,
    concurrency INTEGER NOT NULL DEFAULT 1,
    schedules TEXT NOT NULL DEFAULT '[]',
    schedules_since REAL NOT NULL DEFAULT 0,
    load_fault TEXT
);

ALTER TABLE events ADD level TEXT NOT NULL DEFAULT 'info';
ALTER TABLE events ADD job INTEGER;
UPDATE events SET level = 'warning'
    WHERE action IN ('lost', 'error') OR (action = 'run' AND message NOT LIKE '%) processed after %');
CREATE INDEX events_besides_runs ON events (at) WHERE action <> 'run';

CREATE TABLE runs (
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    started_at REAL,
    ended_at REAL,
    exit_code INTEGER,
    worker TEXT,
    worker_name TEXT,
    error TEXT,
    PRIMARY KEY (job, attempt)
);

CREATE TABLE outputs (
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    size INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (job, attempt, start)
);

CREATE TABLE history (
    at INTEGER NOT NULL,
    series INTEGER NOT NULL,
    span_s INTEGER NOT NULL,
    enqueued INTEGER,
    processed INTEGER,
    failed INTEGER,
    pending INTEGER,
    workers INTEGER,
    waits BLOB,
    runs BLOB,
    PRIMARY KEY (span_s, at, series)
) WITHOUT ROWID;

CREATE TABLE recorder (
    supervisor TEXT,
    sampled_at REAL NOT NULL,
    minutes_from REAL NOT NULL
);
INSERT INTO recorder (sampled_at, minutes_from) VALUES (0, 0);

CREATE TABLE run_times (
    queue TEXT NOT NULL,
    task TEXT NOT NULL,
    last_run_at REAL NOT NULL,
    usual_s REAL NOT NULL,
    p95_s REAL NOT NULL,
    slow_s REAL,
    slow_since REAL NOT NULL,
    runs BLOB NOT NULL,
    PRIMARY KEY (queue, task)
);
CREATE INDEX run_times_of_slow_tasks ON run_times (last_run_at) WHERE slow_s IS NOT NULL;

CREATE TABLE alerts (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    rule TEXT NOT NULL,
    severity TEXT NOT NULL,
    queue TEXT,
    task TEXT,
    message TEXT NOT NULL,
    started_at REAL NOT NULL,
    last_failure_at REAL,
    ended_at REAL
);
CREATE INDEX alerts_by_end ON alerts (ended_at);
CREATE INDEX alerts_by_subject ON alerts (subject, rule, ended_at);

CREATE TABLE acknowledgements (
    alert TEXT NOT NULL PRIMARY KEY,
    severity TEXT NOT NULL,
    actor TEXT NOT NULL,
    at REAL NOT NULL,
    until REAL NOT NULL,
    dead INTEGER NOT NULL
);

CREATE TABLE saved_polls (name TEXT PRIMARY KEY, value BLOB NOT NULL);

CREATE TABLE rates (task TEXT PRIMARY KEY, next_at REAL NOT NULL);

CREATE TABLE schedules (
    task TEXT PRIMARY KEY,
    definition TEXT NOT NULL,
    publishers TEXT NOT NULL,
    declared_at REAL NOT NULL,
    job INTEGER NOT NULL,
    due_at REAL NOT NULL,
    planned_at REAL NOT NULL,
    missed_at REAL
);

-- Version 1 kept only a job's last attempt. States 4 to 6 are running or succeeded.
ALTER TABLE jobs ADD ended_runs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD exit_code INTEGER;
ALTER TABLE jobs ADD worker_name TEXT;
ALTER TABLE jobs ADD lock_key TEXT;
ALTER TABLE jobs ADD progress TEXT;
ALTER TABLE jobs ADD result TEXT;
CREATE INDEX jobs_blocked ON jobs (lock_key, lane, state_at) WHERE lock_key IS NOT NULL AND state = 12;
ALTER TABLE jobs ADD queued_by TEXT;
ALTER TABLE jobs ADD parent INTEGER;
UPDATE jobs SET ended_runs = CASE WHEN state = 6 THEN attempts - 1
        WHEN state IN (4, 5) THEN max(1, attempts - 1) ELSE max(1, attempts) END
    WHERE attempts > CASE WHEN state BETWEEN 4 AND 6 THEN 1 ELSE 0 END
        OR (state <> 6 AND coalesce(error, output) IS NOT NULL);
INSERT INTO runs (job, attempt, started_at, ended_at, worker, error)
    SELECT id, ended_runs, ended_at - running_s, coalesce(ended_at, state_at), worker, error FROM jobs
    WHERE ended_runs > 0 AND state <> 6;
INSERT INTO outputs (job, attempt, start, stop, size, text)
    SELECT id, ended_runs + CASE WHEN state = 6 THEN 1 ELSE 0 END, 0, length(output), length(output), output
    FROM jobs WHERE output IS NOT NULL;
ALTER TABLE jobs DROP output;
