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
CREATE TABLE qtop.tallies (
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
    last_start double precision NOT NULL,
    last_end double precision NOT NULL
)
WITH (fillfactor='50');
CREATE VIEW qtop.counts AS
 SELECT tallies.shard,
    tallies.slot,
    tallies.cause,
    tallies.lane,
    tallies.scheduled,
    tallies.pending,
    tallies.processing,
    tallies.processed,
    tallies.failed,
    tallies.dead,
    tallies.cancelled,
    tallies.enqueued,
    tallies.succeeded,
    tallies.errored,
    tallies.last_start,
    tallies.last_end
   FROM qtop.tallies;
CREATE TABLE qtop.events (
    id bigint NOT NULL,
    at double precision NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    message text NOT NULL
);
ALTER TABLE qtop.events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME qtop.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE qtop.jobs (
    id bigint NOT NULL,
    at double precision NOT NULL,
    created double precision NOT NULL,
    lane integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    merged bigint DEFAULT 0 NOT NULL,
    state smallint NOT NULL,
    suspect boolean DEFAULT false NOT NULL,
    due double precision,
    ended double precision,
    running_s double precision,
    token bigint,
    heir bigint,
    cause bigint,
    failing_since double precision,
    worker text,
    twin text COLLATE pg_catalog."C",
    lock text COLLATE pg_catalog."C",
    error text,
    payload text NOT NULL,
    output text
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
    vacuumed double precision NOT NULL
);
CREATE TABLE qtop.pauses (
    queue text NOT NULL,
    actor text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE qtop.supervisors (
    id text NOT NULL,
    max_workers integer,
    lifetime double precision NOT NULL,
    tasks text NOT NULL,
    seen double precision NOT NULL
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
    active bigint DEFAULT 0 NOT NULL,
    processed bigint DEFAULT 0 NOT NULL,
    failed bigint DEFAULT 0 NOT NULL,
    hidden boolean DEFAULT false NOT NULL,
    heartbeat double precision NOT NULL,
    stale_after double precision NOT NULL,
    orphan_after double precision NOT NULL,
    registered_at text NOT NULL,
    boot text NOT NULL,
    born double precision NOT NULL,
    tick double precision NOT NULL,
    seen double precision NOT NULL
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
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (1, 1798913213.402147, 'ops@host', 'cancel', '1 job: 10');
INSERT INTO qtop.events OVERRIDING SYSTEM VALUE VALUES (2, 1798913213.40366, 'ops@host', 'pause', 'queue mail');
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (3, 1798913213.373446, 1798913213.373446, 1, 0, 0, 3, false, NULL, NULL, NULL, 4, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[3]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (1, 1798913213.378326, 1798913213.373446, 1, 1, 0, 6, false, 1798913213.373446, NULL, 0, NULL, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[1]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (2, 1798913213.378326, 1798913213.373446, 1, 1, 0, 4, false, 1798913213.373446, NULL, NULL, 4, NULL, NULL, NULL, 'w', NULL, NULL, NULL, '[2]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (4, 1798913213.383079, 1798913213.380868, 2, 1, 0, 8, false, 1798913213.380868, 1798913213.383079, NULL, NULL, NULL, 4214718538072439985, 1798913213.383079, 'w', NULL, NULL, 'ValueError: order 1', '[{"\u00e9": [null, 1.5]}]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (5, 3375713213.385993, 1798913213.384511, 2, 1, 0, 7, false, 1798913213.384511, 1798913213.385993, NULL, NULL, NULL, 2356909883338376461, 1798913213.385993, 'w', NULL, NULL, 'Timed out', '[4]', 'Traceback');
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (6, 3375713213.387144, 1798913213.387144, 1, 0, 0, 0, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[5]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (7, 3375713213.389599, 1798913213.389599, 3, 0, 0, 1, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '5e60076b4194a1a8ed9026017a19543d', NULL, NULL, '[6]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (8, 1798913213.399778, 1798913213.391545, 4, 0, 0, 10, false, NULL, NULL, NULL, NULL, 9, NULL, NULL, NULL, 'ff16d97f1e0e7940c37bbedba44f2f7e', NULL, NULL, '[7]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (9, 1798913213.392073, 1798913213.392073, 4, 0, 1, 2, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'ff16d97f1e0e7940c37bbedba44f2f7e', NULL, NULL, '[7]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (10, 1798913213.402147, 1798913213.401477, 1, 0, 0, 9, false, NULL, 1798913213.402147, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[8]', NULL);
INSERT INTO qtop.jobs OVERRIDING SYSTEM VALUE VALUES (11, 1798913213.40529, 1798913213.40529, 5, 0, 0, 2, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[9]', NULL);
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (1, '05c55c8bb73672fee5b0041602d85491', 'default', NULL, '{"task":"a","kind":"python","queue":"default","retries":3,"retry_delay":300.0,"timeout":1800.0,"warn_after":900.0,"priority":0,"coalesce":false,"debounce":0.0,"lock":null,"params":[],"bulky":false}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (2, 'b3d7f141af5ce92f51a89ca8edd80e79', 'default', NULL, '{"task":"a","kind":"python","queue":"default","retries":3,"retry_delay":300.0,"timeout":1800.0,"warn_after":900.0,"priority":9,"coalesce":false,"debounce":0.0,"lock":null,"params":[],"bulky":false}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (3, 'c781ca17dbe0fc72a015a72af7b36a8d', 'default', NULL, '{"task":"a","kind":"python","queue":"default","retries":3,"retry_delay":300.0,"timeout":1800.0,"warn_after":900.0,"priority":0,"coalesce":true,"debounce":1576800000.0,"lock":null,"params":[],"bulky":false}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (4, 'f5d3a2d7aadbfa6bf7910d808622bf41', 'default', 'x', '{"task":"a","kind":"python","queue":"default","retries":3,"retry_delay":300.0,"timeout":1800.0,"warn_after":900.0,"priority":0,"coalesce":true,"debounce":0.0,"lock":"x","params":[],"bulky":false}');
INSERT INTO qtop.lanes OVERRIDING SYSTEM VALUE VALUES (5, '49af2e2d65792c34994f43217290ca19', 'mail', NULL, '{"task":"a","kind":"python","queue":"mail","retries":3,"retry_delay":300.0,"timeout":1800.0,"warn_after":900.0,"priority":0,"coalesce":false,"debounce":0.0,"lock":null,"params":[],"bulky":false}');
INSERT INTO qtop.meta VALUES (1, 'cbafa085-71aa-46aa-8c52-dabb2f8d82b3', 1798913213.338083);
INSERT INTO qtop.pauses VALUES ('mail', 'ops@host', 1798913213.40366);
INSERT INTO qtop.supervisors VALUES ('s', 3, 595, '["a"]', 1798913213.371041);
INSERT INTO qtop.tallies VALUES (181, 359782642, 0, 4, 0, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0);
INSERT INTO qtop.tallies VALUES (181, 0, 0, 1, 1, 1, 1, 1, 0, 0, 1, 5, 1, 0, 1798913213.378326, 1798913213.378326);
INSERT INTO qtop.tallies VALUES (181, 359782642, 0, 1, 1, 1, 1, 1, 0, 0, 1, 5, 1, 0, 1798913213.378326, 1798913213.378326);
INSERT INTO qtop.tallies VALUES (181, 0, 4214718538072439985, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1798913213.383079);
INSERT INTO qtop.tallies VALUES (181, 0, 0, 5, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0);
INSERT INTO qtop.tallies VALUES (181, 359782642, 0, 5, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0);
INSERT INTO qtop.tallies VALUES (181, 0, 0, 2, 0, 0, 0, 0, 1, 1, 0, 2, 0, 2, 1798913213.384954, 1798913213.385993);
INSERT INTO qtop.tallies VALUES (181, 0, 2356909883338376461, 2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1798913213.385993);
INSERT INTO qtop.tallies VALUES (181, 359782642, 0, 2, 0, 0, 0, 0, 1, 1, 0, 2, 0, 2, 1798913213.384954, 1798913213.385993);
INSERT INTO qtop.tallies VALUES (181, 0, 0, 3, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0);
INSERT INTO qtop.tallies VALUES (181, 359782642, 0, 3, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0);
INSERT INTO qtop.tallies VALUES (181, 0, 0, 4, 0, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0);
INSERT INTO qtop.tasks VALUES ('a', '{"options":{"task":"a","kind":"python","queue":"default","retries":3,"retry_delay":300.0,"timeout":1800.0,"warn_after":900.0,"priority":0,"coalesce":false,"debounce":0.0,"lock":null,"params":[],"bulky":false},"args":true,"least_args":1,"most_args":null,"arg_types":["int"]}', 'host:worker');
INSERT INTO qtop.workers OVERRIDING SYSTEM VALUE VALUES (1, 'w', 'w', '["default"]', 'host', 1, NULL, 1, true, 0, 1, 2, false, 5, 30, 60, '2027-01-02T18:06:53.368Z', '', 1798913213.367756, 1798913213.367756, 1798913213.367756);
SELECT pg_catalog.setval('qtop.events_id_seq', 2, true);
SELECT pg_catalog.setval('qtop.jobs_id_seq', 11, true);
SELECT pg_catalog.setval('qtop.lanes_id_seq', 5, true);
SELECT pg_catalog.setval('qtop.workers_number_seq', 1, true);
ALTER TABLE ONLY qtop.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.lanes
    ADD CONSTRAINT lanes_digest_key UNIQUE (digest);
ALTER TABLE ONLY qtop.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY qtop.supervisors
    ADD CONSTRAINT supervisors_pkey PRIMARY KEY (id);
ALTER TABLE ONLY qtop.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (slot, cause, lane, shard);
ALTER TABLE ONLY qtop.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY qtop.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX events_by_time ON qtop.events USING btree (at);
CREATE INDEX jobs_by_cause ON qtop.jobs USING btree (cause, lane, failing_since) WHERE (cause IS NOT NULL);
CREATE INDEX jobs_by_cause_id ON qtop.jobs USING btree (cause, id) WHERE (cause IS NOT NULL);
CREATE INDEX jobs_in_order ON qtop.jobs USING btree (state, lane, at, id);
CREATE UNIQUE INDEX jobs_joinable ON qtop.jobs USING btree (twin) WHERE ((twin IS NOT NULL) AND (state = ANY (ARRAY[1, 2])));
CREATE UNIQUE INDEX jobs_locks ON qtop.jobs USING btree (lock) WHERE (lock IS NOT NULL);
CREATE UNIQUE INDEX jobs_running_twins ON qtop.jobs USING btree (twin) WHERE ((twin IS NOT NULL) AND (state = ANY (ARRAY[4, 5])));
