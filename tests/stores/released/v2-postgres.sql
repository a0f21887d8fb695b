SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA qtop;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE qtop.acknowledgements (
    alert text NOT NULL,
    severity text NOT NULL,
    actor text NOT NULL,
    at double precision NOT NULL,
    until double precision NOT NULL,
    dead bigint NOT NULL
);
CREATE TABLE qtop.alerts (
    id bigint NOT NULL,
    subject text NOT NULL,
    rule text NOT NULL,
    severity text NOT NULL,
    queue text,
    task text,
    message text NOT NULL,
    started_at double precision NOT NULL,
    last_failure_at double precision,
    ended_at double precision
);
ALTER TABLE qtop.alerts ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME qtop.alerts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE qtop.counters (
    shard integer DEFAULT 0 NOT NULL,
    bucket bigint NOT NULL,
    cause bigint DEFAULT 0 NOT NULL,
    lane integer NOT NULL,
    scheduled bigint DEFAULT 0 NOT NULL,
    pending bigint DEFAULT 0 NOT NULL,
    processing bigint DEFAULT 0 NOT NULL,
    processed bigint DEFAULT 0 NOT NULL,
    failed bigint DEFAULT 0 NOT NULL,
    dead bigint DEFAULT 0 NOT NULL,
    cancelled bigint DEFAULT 0 NOT NULL,
    enqueued bigint DEFAULT 0 NOT NULL,
    succeeded bigint DEFAULT 0 NOT NULL,
    failed_attempts bigint DEFAULT 0 NOT NULL,
    last_start_at double precision DEFAULT 0 NOT NULL,
    last_end_at double precision DEFAULT 0 NOT NULL,
    last_success_at double precision DEFAULT 0 NOT NULL,
    last_failure_at double precision DEFAULT 0 NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE qtop.events (
    id bigint NOT NULL,
    at double precision NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    message text NOT NULL,
    level text DEFAULT 'info'::text NOT NULL,
    job bigint
);
ALTER TABLE qtop.events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME qtop.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE qtop.history (
    at bigint NOT NULL,
    series bigint NOT NULL,
    span_s integer NOT NULL,
    enqueued bigint,
    processed bigint,
    failed bigint,
    pending bigint,
    workers bigint,
    waits bytea,
    runs bytea
);
CREATE TABLE qtop.jobs (
    id bigint NOT NULL,
    state_at double precision NOT NULL,
    created_at double precision NOT NULL,
    lane integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    merged bigint DEFAULT 0 NOT NULL,
    state smallint NOT NULL,
    runs_alone boolean DEFAULT false NOT NULL,
    due_at double precision,
    ended_at double precision,
    running_s double precision,
    token bigint,
    merged_into bigint,
    cause bigint,
    failing_since double precision,
    worker text,
    dedupe_key text COLLATE pg_catalog."C",
    lock text COLLATE pg_catalog."C",
    error text,
    payload text NOT NULL,
    ended_runs integer DEFAULT 0 NOT NULL,
    exit_code integer,
    worker_name text,
    lock_key text COLLATE pg_catalog."C",
    progress text,
    result text,
    queued_by text,
    parent bigint
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE qtop.jobs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME qtop.jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE qtop.lanes (
    id integer NOT NULL,
    digest text NOT NULL,
    queue text NOT NULL,
    lock text,
    options text NOT NULL
);
ALTER TABLE qtop.lanes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME qtop.lanes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE qtop.meta (
    version integer NOT NULL,
    identity uuid NOT NULL,
    vacuumed_at double precision NOT NULL,
    corrections integer DEFAULT 0 NOT NULL
);
CREATE TABLE qtop.outputs (
    job bigint NOT NULL,
    attempt integer NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    size integer NOT NULL,
    text text NOT NULL
);
CREATE TABLE qtop.pauses (
    queue text NOT NULL,
    actor text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE qtop.rates (
    task text NOT NULL,
    next_at double precision NOT NULL
);
CREATE TABLE qtop.recorder (
    supervisor text,
    sampled_at double precision NOT NULL,
    minutes_from double precision NOT NULL
);
CREATE TABLE qtop.run_times (
    queue text NOT NULL,
    task text NOT NULL,
    last_run_at double precision NOT NULL,
    usual_s double precision NOT NULL,
    p95_s double precision NOT NULL,
    slow_s double precision,
    slow_since double precision NOT NULL,
    runs bytea NOT NULL
);
CREATE TABLE qtop.runs (
    job bigint NOT NULL,
    attempt integer NOT NULL,
    started_at double precision,
    ended_at double precision,
    exit_code integer,
    worker text,
    worker_name text,
    error text
);
CREATE TABLE qtop.schedules (
    task text NOT NULL,
    definition text NOT NULL,
    publishers text NOT NULL,
    declared_at double precision NOT NULL,
    job bigint NOT NULL,
    due_at double precision NOT NULL,
    planned_at double precision NOT NULL,
    missed_at double precision
);
CREATE TABLE qtop.supervisors (
    id text NOT NULL,
    max_workers integer,
    lifetime double precision NOT NULL,
    tasks text NOT NULL,
    last_beat_at double precision NOT NULL,
    last_beat double precision NOT NULL,
    boot_id text NOT NULL,
    name text NOT NULL,
    hostname text NOT NULL,
    orphan_after double precision NOT NULL,
    is_lost boolean DEFAULT false NOT NULL,
    concurrency integer DEFAULT 1 NOT NULL,
    schedules text DEFAULT '[]'::text NOT NULL,
    schedules_since double precision DEFAULT 0 NOT NULL,
    load_fault text
);
CREATE TABLE qtop.tasks (
    name text NOT NULL,
    spec text NOT NULL,
    publisher text NOT NULL
);
CREATE TABLE qtop.workers (
    number bigint NOT NULL,
    id text NOT NULL,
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
    hidden boolean DEFAULT false NOT NULL,
    heartbeat double precision NOT NULL,
    stale_after double precision NOT NULL,
    orphan_after double precision NOT NULL,
    registered_at text NOT NULL,
    boot_id text NOT NULL,
    first_beat double precision NOT NULL,
    last_beat double precision NOT NULL,
    last_beat_at double precision NOT NULL
)
WITH (fillfactor='50');
ALTER TABLE qtop.workers ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME qtop.workers_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO qtop.acknowledgements VALUES ('dead_jobs default', 'critical', 'ops@host', 1799058535.348882, 3375858535.3488817, 1);
INSERT INTO qtop.alerts OVERRIDING SYSTEM VALUE VALUES (1, 'default', 'dead_jobs', 'critical', 'default', 'a', 'default: 1 dead job; a: ValueError: order 1', 1799058535.312911, NULL, NULL);
INSERT INTO qtop.alerts OVERRIDING SYSTEM VALUE VALUES (2, 'locked', 'no_workers', 'critical', 'locked', NULL, 'locked: no workers, 1 pending, oldest 0s', 1799058535.335911, NULL, NULL);
INSERT INTO qtop.counters VALUES (110, 0, 0, 4, 0, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 0, 0, 1, 1, 1, 1, 1, 0, 0, 1, 5, 1, 0, 1799058535.300159, 1799058535.300159, 1799058535.300159, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 1, 1, 1, 1, 1, 0, 0, 1, 5, 1, 0, 1799058535.300159, 1799058535.300159, 1799058535.300159, 0);
INSERT INTO qtop.counters VALUES (110, 0, 7172334249, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1799058535.303625, 0, 0);
INSERT INTO qtop.counters VALUES (110, 0, 0, 2, 0, 0, 0, 0, 1, 1, 0, 2, 0, 2, 1799058535.306356, 1799058535.306356, 0, 1799058535.306356);
INSERT INTO qtop.counters VALUES (110, 0, 2316485685, 2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1799058535.306356, 0, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 2, 0, 0, 0, 0, 1, 1, 0, 2, 0, 2, 1799058535.306356, 1799058535.306356, 0, 1799058535.306356);
INSERT INTO qtop.counters VALUES (110, 0, 0, 3, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 3, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 4, 0, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 0, 0, 5, 0, 2, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 0, 0, 6, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 1799058535.3248, 1799058535.326228, 1799058535.326228, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 5, 0, 2, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 6, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 1799058535.3248, 1799058535.326228, 1799058535.326228, 0);
INSERT INTO qtop.counters VALUES (110, 0, 0, 7, 0, 1, 1, 0, 0, 0, 0, 2, 0, 0, 1799058535.327809, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 7, 0, 1, 1, 0, 0, 0, 0, 2, 0, 0, 1799058535.327809, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 0, 0, 8, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.counters VALUES (110, 359811707, 0, 8, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (1, 1799058535.321805, 'ops@host', 'cancel', '1 job: 10', 'info', 10);
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (2, 1799058535.323142, 'ops@host', 'pause', 'queue mail', 'info', NULL);
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (3, 1799058535.331416, 'qtop', 'schedule', 'added 1 schedule: c', 'info', NULL);
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (4, 1799058535.344911, 'qtop', 'alert', 'dead_jobs began. default: 1 dead job; a: ValueError: order 1', 'critical', NULL);
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (5, 1799058535.344911, 'qtop', 'alert', 'no_workers began. locked: no workers, 1 pending, oldest 0s', 'critical', NULL);
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (6, 1799058535.348882, 'ops@host', 'ack', 'dead_jobs in default, for 18250d', 'info', NULL);
INSERT INTO qtop.history VALUES (1799058530, 0, 10, NULL, NULL, NULL, 5, 1, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799058530, 124248793366444, 10, NULL, NULL, NULL, 1, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058530, 20015215848809, 10, NULL, NULL, NULL, 1, NULL, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058530, 50970322008707, 10, NULL, NULL, NULL, 2, 1, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799058530, 6213137667101, 10, NULL, NULL, NULL, 2, NULL, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058530, 79849152808404, 10, NULL, NULL, NULL, 2, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058530, 104035561403717, 10, NULL, NULL, NULL, 2, NULL, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799058480, 20015215848809, 60, NULL, NULL, NULL, 1, NULL, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058480, 50970322008707, 60, NULL, NULL, NULL, 2, 1, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799058480, 6213137667101, 60, NULL, NULL, NULL, 2, NULL, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058480, 124248793366444, 60, NULL, NULL, NULL, 1, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058480, 79849152808404, 60, NULL, NULL, NULL, 2, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058480, 104035561403717, 60, NULL, NULL, NULL, 2, NULL, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799058480, 0, 60, NULL, NULL, NULL, 5, 1, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799056800, 79849152808404, 3600, NULL, NULL, NULL, 2, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799056800, 124248793366444, 3600, NULL, NULL, NULL, 1, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799056800, 104035561403717, 3600, NULL, NULL, NULL, 2, NULL, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799056800, 0, 3600, NULL, NULL, NULL, 5, 1, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799056800, 20015215848809, 3600, NULL, NULL, NULL, 1, NULL, NULL, NULL);
INSERT INTO qtop.history VALUES (1799056800, 50970322008707, 3600, NULL, NULL, NULL, 2, 1, '\x81f801', '\x810501');
INSERT INTO qtop.history VALUES (1799056800, 6213137667101, 3600, NULL, NULL, NULL, 2, NULL, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058530, 1, 10, 0, 0, 0, 0, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799058480, 1, 60, 0, 0, 0, 0, 0, NULL, NULL);
INSERT INTO qtop.history VALUES (1799056800, 1, 3600, 0, 0, 0, 0, 0, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (3, 1799058535.294372, 1799058535.294372, 1, 0, 0, 3, false, NULL, NULL, NULL, 7, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[3]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (1, 1799058535.300159, 1799058535.294372, 1, 1, 0, 6, false, 1799058535.294372, NULL, 0, NULL, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[1]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (2, 1799058535.300159, 1799058535.294372, 1, 1, 0, 4, false, 1799058535.294372, NULL, NULL, 7, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[2]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (4, 1799058535.303625, 1799058535.3016, 2, 1, 0, 8, false, 1799058535.3016, 1799058535.303625, NULL, NULL, NULL, 7172334249, 1799058535.303625, 'w', NULL, NULL, 'ValueError: order 1', '[{"\u00e9": [null, 1.5]}]', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (5, 3375858535.306356, 1799058535.305383, 2, 1, 0, 7, false, 1799058535.305383, 1799058535.306356, NULL, NULL, NULL, 2316485685, 1799058535.306356, 'w', NULL, NULL, 'Timed out', '[4]', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (6, 3375858535.307336, 1799058535.307336, 1, 0, 0, 0, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[5]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (7, 3375858535.307845, 1799058535.307845, 3, 0, 0, 1, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '5e60076b4194a1a8ed9026017a19543d', NULL, NULL, '[6]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (9, 1799058535.309644, 1799058535.309644, 4, 0, 1, 2, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'ff16d97f1e0e7940c37bbedba44f2f7e', NULL, NULL, '[7]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (8, 1799058535.317256, 1799058535.308919, 4, 0, 0, 10, false, NULL, NULL, NULL, NULL, 9, NULL, NULL, NULL, 'ff16d97f1e0e7940c37bbedba44f2f7e', NULL, NULL, '[7]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (10, 1799058535.321805, 1799058535.321027, 1, 0, 0, 9, false, NULL, 1799058535.321805, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[8]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (11, 1799058535.323659, 1799058535.323659, 5, 0, 0, 2, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[9]', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (12, 1799058535.326228, 1799058535.324292, 6, 1, 0, 6, false, 1799058535.324292, 1799058535.326228, 1.5, NULL, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[10]', 0, 0, NULL, NULL, '{"done":3,"total":3}', '{"rows":3}', NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (13, 1799058535.326228, 1799058535.326228, 5, 0, 0, 2, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[11]', 0, NULL, NULL, NULL, NULL, NULL, 'on_success', 12);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (14, 1799058535.327809, 1799058535.327256, 7, 1, 0, 4, false, 1799058535.327256, NULL, NULL, 11, NULL, NULL, NULL, 'w', NULL, 'user-ann', NULL, '["ann"]', 0, NULL, NULL, 'user-ann', NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (15, 1799058535.327256, 1799058535.327256, 7, 0, 0, 12, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '["ann"]', 0, NULL, NULL, 'user-ann', NULL, NULL, NULL, NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (16, 2340316800, 1799058535.331416, 8, 0, 0, 0, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'f915884a8186a33fa4d104370abf3fe5', NULL, NULL, '[]', 0, NULL, NULL, NULL, NULL, NULL, 'schedule', NULL);
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (1, '1059ea9020d768e45cb236bf85293d7a', 'default', NULL, '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (2, 'dd6745eb3ca6dc2bbfb7ebbc76c1be32', 'default', NULL, '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":9,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (3, '221365912f16e2e6a3a1ba342d240af5', 'default', NULL, '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":true,"debounce":1576800000.0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (4, '71644867b150e56268fa1b327b3fb555', 'default', 'x', '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":true,"debounce":0,"lock":"x","keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (5, 'c4540bdf39582c8842f26275289b4e09', 'mail', NULL, '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"mail","warn_after":null,"priority":0,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (6, '19c007fa51548cd07d700bff4aa47773', 'default', NULL, '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":9,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":"1/h","cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (7, '935f2d25f797b15cb81accc7384b1236', 'locked', NULL, '{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"locked","warn_after":null,"priority":0,"coalesce":false,"debounce":0,"lock":"user-{0}","keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":true,"most_at_once":null}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (8, 'b6c68124d15284d636e4f3e4ce338c77', 'default', NULL, '{"timeout":1800.0,"retries":3,"retry_delay":300.0,"kill_after":10.0,"queue":"default","warn_after":null,"priority":0,"coalesce":true,"debounce":0.0,"lock":null,"keep":null,"backoff":1.0,"max_retry_delay":null,"rate":null,"cron":"0 0 * 2 1#5","timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"c","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null}');
INSERT INTO qtop.meta VALUES (2, '7f94e930-9b3a-484d-a121-f039683d47f5', 1799058535.255114, 0);
INSERT INTO qtop.outputs VALUES (5, 1, 0, 9, 9, 'Traceback');
INSERT INTO qtop.outputs VALUES (12, 1, 0, 7, 7, '3 rows
');
INSERT INTO qtop.pauses VALUES ('mail', 'ops@host', 1799058535.323142);
INSERT INTO qtop.rates VALUES ('a', 1799062135.3448);
INSERT INTO qtop.recorder VALUES ('s', 1799058535.344911, 0);
INSERT INTO qtop.run_times VALUES ('default', 'a', 1799058535.33404, 1.54, 1.54, NULL, 0, '\x87a5757375616c810501a673747265616b80af73747265616b5f626567616e5f617400ae757375616c5f696e5f615f726f7700a769735f736c6f77c2ab6c6173745f72756e5f6174cb41dacedd19d560e9a7616765645f6174cb41dacedd19d560e9');
INSERT INTO qtop.runs VALUES (4, 1, 1799058535.302279, 1799058535.303625, NULL, 'w', NULL, 'ValueError: order 1');
INSERT INTO qtop.runs VALUES (5, 1, 1799058535.305738, 1799058535.306356, NULL, 'w', NULL, 'Timed out');
INSERT INTO qtop.schedules VALUES ('c', '{"options":{"timeout":1800.0,"retries":3,"retry_delay":300.0,"kill_after":10.0,"queue":"default","warn_after":null,"priority":0,"coalesce":true,"debounce":0.0,"lock":null,"keep":null,"backoff":1.0,"max_retry_delay":null,"rate":null,"cron":"0 0 * 2 1#5","timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"c","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null},"timezone":"UTC","lock_key":null}', '["s"]', 1799058535.330945, 16, 2340316800, 1799058535.331416, NULL);
INSERT INTO qtop.supervisors VALUES ('s', 3, 595, '{"a":{"kind":"python","module":null},"b":{"kind":"python","module":null},"c":{"kind":"python","module":null}}', 1799058535.330945, 1799058535.330945, '', 's', 'host', 60, false, 1, '[{"options":{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":true,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":"0 0 * 2 1#5","timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"c","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null},"timezone":"UTC","lock_key":null}]', 1799058535.330945, NULL);
INSERT INTO qtop.tasks VALUES ('a', '{"options":{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"a","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null},"args":true,"least_args":0,"most_args":null,"arg_types":[],"aliases":[],"lock_defaults":{}}', 'host:s');
INSERT INTO qtop.tasks VALUES ('b', '{"options":{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"b","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null},"args":true,"least_args":0,"most_args":null,"arg_types":[],"aliases":[],"lock_defaults":{}}', 'host:s');
INSERT INTO qtop.tasks VALUES ('c', '{"options":{"timeout":1800,"retries":3,"retry_delay":300,"kill_after":10,"queue":"default","warn_after":null,"priority":0,"coalesce":false,"debounce":0,"lock":null,"keep":null,"backoff":1,"max_retry_delay":null,"rate":null,"cron":null,"timezone":null,"expires":null,"on_success":[],"on_failure":[],"task":"c","kind":"python","module":null,"params":[],"wrapped_params":[],"bulky":false,"result":false,"typed":false,"lock_by_argument":false,"most_at_once":null},"args":true,"least_args":0,"most_args":null,"arg_types":[],"aliases":[],"lock_defaults":{}}', 'host:s');
INSERT INTO qtop.workers OVERRIDING SYSTEM VALUE VALUES (1, 'w', 'w', '["default"]', 'host', 1, 's', 1, true, 1, 2, 2, false, 5, 30, 60, '2027-01-04T10:28:55.293Z', '', 1799058535.29286, 1799058535.29286, 1799058535.29286);
SELECT pg_catalog.setval('qtop.alerts_id_seq', 2, true);
SELECT pg_catalog.setval('qtop.events_id_seq', 6, true);
SELECT pg_catalog.setval('qtop.jobs_id_seq', 16, true);
SELECT pg_catalog.setval('qtop.lanes_id_seq', 8, true);
SELECT pg_catalog.setval('qtop.workers_number_seq', 1, true);
ALTER TABLE ONLY qtop.acknowledgements
    ADD CONSTRAINT acknowledgements_pkey PRIMARY KEY (alert);
ALTER TABLE ONLY qtop.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (bucket, cause, lane, shard);
ALTER TABLE ONLY qtop.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (span_s, at, series);
ALTER TABLE ONLY qtop.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.lanes
    ADD CONSTRAINT lanes_digest_key UNIQUE (digest);
ALTER TABLE ONLY qtop.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.outputs
    ADD CONSTRAINT outputs_pkey PRIMARY KEY (job, attempt, start);
ALTER TABLE ONLY qtop.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY qtop.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (task);
ALTER TABLE ONLY qtop.run_times
    ADD CONSTRAINT run_times_pkey PRIMARY KEY (queue, task);
ALTER TABLE ONLY qtop.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (job, attempt);
ALTER TABLE ONLY qtop.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (task);
ALTER TABLE ONLY qtop.supervisors
    ADD CONSTRAINT supervisors_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY qtop.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX alerts_by_end ON qtop.alerts USING btree (ended_at);
CREATE INDEX alerts_by_subject ON qtop.alerts USING btree (subject, rule, ended_at);
CREATE INDEX events_besides_runs ON qtop.events USING btree (at) WHERE (action <> 'run'::text);
CREATE INDEX events_by_time ON qtop.events USING btree (at);
CREATE INDEX jobs_blocked ON qtop.jobs USING btree (lock_key, lane, state_at, id) WHERE ((lock_key IS NOT NULL) AND (state = 12));
CREATE INDEX jobs_by_cause ON qtop.jobs USING btree (cause, lane, failing_since) WHERE ((cause IS NOT NULL) AND (lane > 0));
CREATE INDEX jobs_by_cause_id ON qtop.jobs USING btree (cause, id) WHERE ((cause IS NOT NULL) AND (state >= 0));
CREATE INDEX jobs_in_order ON qtop.jobs USING btree (state, lane, state_at, id);
CREATE UNIQUE INDEX jobs_locks ON qtop.jobs USING btree (lock) WHERE (lock IS NOT NULL);
CREATE UNIQUE INDEX jobs_running_by_key ON qtop.jobs USING btree (dedupe_key) WHERE ((dedupe_key IS NOT NULL) AND (state = ANY (ARRAY[4, 5])));
CREATE UNIQUE INDEX jobs_waiting_by_key ON qtop.jobs USING btree (dedupe_key) WHERE ((dedupe_key IS NOT NULL) AND (state = ANY (ARRAY[1, 2, 12])));
CREATE INDEX run_times_of_slow_tasks ON qtop.run_times USING btree (last_run_at) WHERE (slow_s IS NOT NULL);
