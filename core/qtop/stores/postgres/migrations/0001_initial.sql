-- Version 1, as released in qtop 0.1.

CREATE TABLE meta (version integer NOT NULL, identity uuid NOT NULL, vacuumed float8 NOT NULL);
INSERT INTO meta VALUES (1, gen_random_uuid(), extract(epoch FROM now()));

CREATE TABLE lanes (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest text NOT NULL UNIQUE,
    queue text NOT NULL,
    lock text,
    options text NOT NULL
);

CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at float8 NOT NULL,
    created float8 NOT NULL,
    lane integer NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    merged bigint NOT NULL DEFAULT 0,
    state smallint NOT NULL,
    suspect boolean NOT NULL DEFAULT FALSE,
    due float8,
    ended float8,
    running_s float8,
    token bigint,
    heir bigint,
    cause bigint,
    failing_since float8,
    worker text,
    twin text COLLATE "C",
    lock text COLLATE "C",
    error text,
    payload text NOT NULL,
    output text
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = FALSE);
CREATE INDEX jobs_in_order ON jobs (state, lane, at, id);
CREATE UNIQUE INDEX jobs_joinable ON jobs (twin) WHERE twin IS NOT NULL AND state IN (1, 2);
CREATE UNIQUE INDEX jobs_running_twins ON jobs (twin) WHERE twin IS NOT NULL AND state IN (4, 5);
CREATE UNIQUE INDEX jobs_locks ON jobs (lock) WHERE lock IS NOT NULL;
CREATE INDEX jobs_by_cause ON jobs (cause, lane, failing_since) WHERE cause IS NOT NULL;
CREATE INDEX jobs_by_cause_id ON jobs (cause, id) WHERE cause IS NOT NULL;

CREATE TABLE tallies (
    shard integer NOT NULL,
    slot bigint NOT NULL,
    cause bigint NOT NULL,
    lane integer NOT NULL,
    scheduled bigint NOT NULL,
    pending bigint NOT NULL,
    processing bigint NOT NULL,
    processed bigint NOT NULL,
    failed bigint NOT NULL,
    dead bigint NOT NULL,
    cancelled bigint NOT NULL,
    enqueued bigint NOT NULL,
    succeeded bigint NOT NULL,
    errored bigint NOT NULL,
    last_start float8 NOT NULL,
    last_end float8 NOT NULL,
    PRIMARY KEY (slot, cause, lane, shard)
) WITH (fillfactor = 50);
CREATE VIEW counts AS SELECT * FROM tallies;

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
    active bigint NOT NULL DEFAULT 0,
    processed bigint NOT NULL DEFAULT 0,
    failed bigint NOT NULL DEFAULT 0,
    hidden boolean NOT NULL DEFAULT FALSE,
    heartbeat float8 NOT NULL,
    stale_after float8 NOT NULL,
    orphan_after float8 NOT NULL,
    registered_at text NOT NULL,
    boot text NOT NULL,
    born float8 NOT NULL,
    tick float8 NOT NULL,
    seen float8 NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE supervisors (
    id text PRIMARY KEY,
    max_workers integer,
    lifetime float8 NOT NULL,
    tasks text NOT NULL,
    seen float8 NOT NULL
);

CREATE TABLE tasks (name text PRIMARY KEY, spec text NOT NULL, publisher text NOT NULL);

CREATE TABLE pauses (queue text PRIMARY KEY, actor text NOT NULL, at float8 NOT NULL);

CREATE TABLE events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at float8 NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    message text NOT NULL
);
CREATE INDEX events_by_time ON events (at);
