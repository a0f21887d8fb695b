-- Version 2: plain names, unknown counts for outside consumers, and heartbeats for supervisors.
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
ALTER INDEX jobs_joinable RENAME TO jobs_waiting_by_key;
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
    ALTER last_end_at SET DEFAULT 0;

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
    ADD load_fault text;
