-- States are numbered in states.py, and the counters are explained in counters.py.
-- A column named *_at holds seconds since 1970.

CREATE TABLE meta (
    version INTEGER NOT NULL,  -- As `user_version`, but a statement can check it as it writes.
    last_counted_id INTEGER NOT NULL,  -- Later jobs are not yet in `counters`. No id is given below it.
    vacuumed_at REAL NOT NULL,
    corrections INTEGER NOT NULL DEFAULT 0  -- How often the counters have been corrected.
);
INSERT INTO meta (version, last_counted_id, vacuumed_at) VALUES (2, 0, unixepoch());

CREATE TABLE lanes (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    queue TEXT NOT NULL,
    lock TEXT,
    options TEXT NOT NULL
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    lane INTEGER NOT NULL,
    state INTEGER NOT NULL,
    state_at REAL NOT NULL,  -- When it is due, started or ended, according to its state.
    created_at REAL NOT NULL,
    due_at REAL,  -- Kept here once `state_at` has moved on.
    ended_at REAL,
    running_s REAL,
    attempts INTEGER NOT NULL DEFAULT 0,
    merged INTEGER NOT NULL DEFAULT 0,  -- How many requests merged into it.
    runs_alone INTEGER NOT NULL DEFAULT FALSE,  -- It may have killed a worker, so it is not batched.
    token INTEGER,  -- Of the claim that holds it.
    worker TEXT,
    dedupe_key TEXT,  -- Equal for equal requests of a task that coalesces.
    lock TEXT,  -- Set only while the job holds it.
    merged_into INTEGER,
    cause INTEGER,  -- Its failure group.
    failing_since REAL,
    error TEXT,
    payload TEXT NOT NULL,
    ended_runs INTEGER NOT NULL DEFAULT 0,  -- The number of its latest row in `runs`.
    exit_code INTEGER,
    worker_name TEXT,
    lock_key TEXT,  -- The lock that it needs, where its arguments name that.
    progress TEXT,
    result TEXT,
    queued_by TEXT,
    parent INTEGER  -- The job that it is a follow-up of.
);
CREATE INDEX jobs_in_order ON jobs (state, lane, state_at);
CREATE UNIQUE INDEX jobs_waiting_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (1, 2, 12);
CREATE UNIQUE INDEX jobs_running_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (4, 5);
CREATE UNIQUE INDEX jobs_locks ON jobs (lock) WHERE lock IS NOT NULL;
CREATE INDEX jobs_blocked ON jobs (lock_key, lane, state_at) WHERE lock_key IS NOT NULL AND state = 12;
CREATE INDEX jobs_by_cause ON jobs (cause, lane, failing_since) WHERE cause IS NOT NULL;
CREATE INDEX jobs_by_cause_id ON jobs (cause) WHERE cause IS NOT NULL;

-- For jobs that are deleted by hand.
CREATE TRIGGER jobs_ids_are_not_reused AFTER DELETE ON jobs WHEN old.id > (SELECT last_counted_id FROM meta)
BEGIN
    UPDATE meta SET last_counted_id = old.id;
END;

CREATE TABLE counters (
    shard INTEGER NOT NULL DEFAULT 0,  -- Always 0: there is one writer at a time.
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

CREATE TABLE workers (
    number INTEGER PRIMARY KEY,  -- The order in which they registered.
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
    registered_at TEXT NOT NULL,  -- ISO 8601, as it is shown.
    boot_id TEXT NOT NULL,
    first_beat REAL NOT NULL,  -- On that boot's monotonic clock, as is the next.
    last_beat REAL NOT NULL,
    last_beat_at REAL NOT NULL
);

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
    load_fault TEXT  -- Why its new workers do not start.
);

CREATE TABLE tasks (name TEXT PRIMARY KEY, spec TEXT NOT NULL, publisher TEXT NOT NULL);

CREATE TABLE schedules (
    task TEXT PRIMARY KEY,
    definition TEXT NOT NULL,
    publishers TEXT NOT NULL,  -- The supervisors that have declared it, by name.
    declared_at REAL NOT NULL,
    job INTEGER NOT NULL,  -- Its next run,
    due_at REAL NOT NULL,  -- and the tick that this is for.
    planned_at REAL NOT NULL,
    missed_at REAL  -- When its last run expired.
);

-- When the next job of a task that has a `rate` may start.
CREATE TABLE rates (task TEXT PRIMARY KEY, next_at REAL NOT NULL);

CREATE TABLE pauses (queue TEXT PRIMARY KEY, actor TEXT NOT NULL, at REAL NOT NULL);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    message TEXT NOT NULL,
    level TEXT NOT NULL DEFAULT 'info',
    job INTEGER
);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_besides_runs ON events (at) WHERE action <> 'run';

-- Attempts that ended without success. A job's own row describes one that is running or succeeded.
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
    start INTEGER NOT NULL,  -- This and the next count the bytes that were printed.
    stop INTEGER NOT NULL,
    size INTEGER NOT NULL,  -- The length of `text`.
    text TEXT NOT NULL,
    PRIMARY KEY (job, attempt, start)
);

-- Explained in history/periods.py.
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

-- Whoever writes history locks its one row.
CREATE TABLE recorder (
    supervisor TEXT,  -- The one that takes samples and applies the health rules.
    sampled_at REAL NOT NULL,
    minutes_from REAL NOT NULL  -- Earlier minutes were deleted to make room.
);
INSERT INTO recorder (sampled_at, minutes_from) VALUES (0, 0);

CREATE TABLE run_times (
    queue TEXT NOT NULL,
    task TEXT NOT NULL,
    last_run_at REAL NOT NULL,
    usual_s REAL NOT NULL,
    p95_s REAL NOT NULL,
    slow_s REAL,  -- What its latest runs took, if that is far more than usual.
    slow_since REAL NOT NULL,
    runs BLOB NOT NULL,
    PRIMARY KEY (queue, task)
);
CREATE INDEX run_times_of_slow_tasks ON run_times (last_run_at) WHERE slow_s IS NOT NULL;

CREATE TABLE alerts (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,  -- With the rule, it tells one alert from another.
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

-- Only in the history file of an attached system.
CREATE TABLE saved_polls (name TEXT PRIMARY KEY, value BLOB NOT NULL);
