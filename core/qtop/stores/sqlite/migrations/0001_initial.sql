-- Version 1, as released in qtop 0.1.

CREATE TABLE meta (
    counted INTEGER NOT NULL,
    vacuumed REAL NOT NULL
);
INSERT INTO meta VALUES (0, unixepoch());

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
    at REAL NOT NULL,
    created REAL NOT NULL,
    due REAL,
    ended REAL,
    running_s REAL,
    attempts INTEGER NOT NULL DEFAULT 0,
    merged INTEGER NOT NULL DEFAULT 0,
    suspect INTEGER NOT NULL DEFAULT FALSE,
    token INTEGER,
    worker TEXT,
    twin TEXT,
    lock TEXT,
    heir INTEGER,
    cause INTEGER,
    failing_since REAL,
    error TEXT,
    payload TEXT NOT NULL,
    output TEXT
);
CREATE INDEX jobs_in_order ON jobs (state, lane, at);
CREATE UNIQUE INDEX jobs_joinable ON jobs (twin) WHERE twin IS NOT NULL AND state IN (1, 2);
CREATE UNIQUE INDEX jobs_running_twins ON jobs (twin) WHERE twin IS NOT NULL AND state IN (4, 5);
CREATE UNIQUE INDEX jobs_locks ON jobs (lock) WHERE lock IS NOT NULL;
CREATE INDEX jobs_by_cause ON jobs (cause, lane, failing_since) WHERE cause IS NOT NULL;
CREATE INDEX jobs_by_cause_id ON jobs (cause) WHERE cause IS NOT NULL;

CREATE TABLE tallies (
    shard INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    cause INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    scheduled INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    processing INTEGER NOT NULL,
    processed INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    dead INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    enqueued INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    errored INTEGER NOT NULL,
    last_start REAL NOT NULL,
    last_end REAL NOT NULL,
    PRIMARY KEY (slot, cause, lane, shard)
) WITHOUT ROWID;

CREATE VIEW uncounted AS
    SELECT 0, slot, 0, lane, 0, jobs, 0, 0, 0, 0, 0, jobs, 0, 0, 0, 0 FROM (
        SELECT CAST(at / 5 AS INTEGER) * is_recent AS slot, lane, count(*) AS jobs
        FROM (SELECT 0 AS is_recent UNION ALL SELECT 1) CROSS JOIN jobs NOT INDEXED
        WHERE id > (SELECT counted FROM meta) GROUP BY 1, 2
    );
CREATE VIEW counts AS SELECT * FROM tallies UNION ALL SELECT * FROM uncounted;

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
    active INTEGER NOT NULL DEFAULT 0,
    processed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    hidden INTEGER NOT NULL DEFAULT FALSE,
    heartbeat REAL NOT NULL,
    stale_after REAL NOT NULL,
    orphan_after REAL NOT NULL,
    registered_at TEXT NOT NULL,
    boot TEXT NOT NULL,
    born REAL NOT NULL,
    tick REAL NOT NULL,
    seen REAL NOT NULL
);

CREATE TABLE supervisors (
    id TEXT PRIMARY KEY,
    max_workers INTEGER,
    lifetime REAL NOT NULL,
    tasks TEXT NOT NULL,
    seen REAL NOT NULL
);

CREATE TABLE tasks (name TEXT PRIMARY KEY, spec TEXT NOT NULL, publisher TEXT NOT NULL);

CREATE TABLE pauses (queue TEXT PRIMARY KEY, actor TEXT NOT NULL, at REAL NOT NULL);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (at);
