-- Version 2: plain names, unknown counts for outside consumers, and heartbeats for supervisors.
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
CREATE UNIQUE INDEX jobs_waiting_by_key ON jobs (dedupe_key) WHERE dedupe_key IS NOT NULL AND state IN (1, 2);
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
    PRIMARY KEY (bucket, cause, lane, shard)
) WITHOUT ROWID;
INSERT INTO counters (bucket, cause, lane, scheduled, pending, processing, processed, failed, dead, cancelled,
        enqueued, succeeded, failed_attempts, last_start_at, last_end_at)
    SELECT slot, cause, lane, scheduled, pending, processing, processed, failed, dead, cancelled,
        enqueued, succeeded, errored, last_start, last_end FROM tallies;
DROP TABLE tallies;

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
    load_fault TEXT
);
