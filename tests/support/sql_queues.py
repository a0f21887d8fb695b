"""Databases of the SQL queues: made by their own applications, or else from their schemas."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import apsw
import psycopg

from tests.support import outside_data
from tests.support.postgres import Postgres
from tests.support.sql_apps import REAL_SYSTEMS, App

_SCHEMAS = {"river": "river", "solidqueue": "solid_queue", "goodjob": "good_job", "oban": "oban"}
SQL_SYSTEMS = [*REAL_SYSTEMS, "river", "solidqueue", "goodjob"]
_UNKNOWN_STATES = {
    "graphile": {"processed", "cancelled"},
    "django": {"failed", "cancelled"},
    "solidqueue": {"cancelled"},
    "goodjob": {"cancelled"},
}


def reader_of(url):
    """The URL for a role that may only SELECT."""
    if not Postgres.sql(url, "SELECT 1 FROM pg_roles WHERE rolname = 'sql_reader'"):
        Postgres.sql(url, "CREATE ROLE sql_reader LOGIN PASSWORD 'only-reads'")
    for (schema,) in Postgres.sql(
        url, "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information'"
    ):
        Postgres.sql(url, f'GRANT USAGE ON SCHEMA "{schema}" TO sql_reader')
        Postgres.sql(url, f'GRANT SELECT ON ALL TABLES IN SCHEMA "{schema}" TO sql_reader')
    return url.replace("//postgres@", "//sql_reader:only-reads@")


def ago(seconds):
    return f"{datetime.now(UTC) - timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S.%f}"


def schema_of(kind):
    return outside_data(f"sources/sql-schemas/{_SCHEMAS[kind]}.sql").read_text()


class Schema:
    """A system's tables in PostgreSQL or a SQLite file, with rows written as the system would."""

    def __init__(self, kind, place, schema=None):
        self.kind, self.place, schema = kind, str(place), schema or schema_of(kind)
        self.is_sqlite = "://" not in self.place
        self.target = f"{kind}+{'sqlite:' if self.is_sqlite else ''}{place}"
        if self.is_sqlite:
            schema = re.sub(r"(?m)^ALTER .*| without time zone", "", schema.replace("bigserial", "integer"))
        self.sql(schema)

    def sql(self, statement, values=None):
        if self.is_sqlite:
            with closing(apsw.Connection(self.place)) as connection:
                return connection.execute(statement.replace("%s", "?"), values).fetchall()
        with psycopg.connect(self.place, autocommit=True, options="-c TimeZone=UTC") as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def insert(self, table, **row):
        """Returns its first column."""
        values = [json.dumps(value) if isinstance(value, dict) else value for value in row.values()]
        marks = ", ".join(["%s"] * len(row))
        return self.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks}) RETURNING *", values)[0][0]

    def add(self, state, payload=None, *, queue="mail", age_s=0, error="Boom: no invoice", worker=None):
        """A job that became due, started or ended `age_s` ago. It is "scheduled" or "failed" until then."""
        add = {"solidqueue": self._add_solid, "goodjob": self._add_good}.get(self.kind, self._add_by_state)
        return add(state, payload or {}, queue, ago(age_s), ago(max(age_s, 0)), error, worker)

    def _add_by_state(self, state, payload, queue, at, created, error, worker):
        is_river = self.kind == "river"
        word = {"pending": "available", "failed": "retryable", "dead": "discarded", "processed": "completed"}
        word["processing"] = "running" if is_river else "executing"
        row = {"state": word.get(state, state), "queue": queue, "args": payload, "scheduled_at": at}
        row |= (
            {"kind": "Send", "created_at": created}
            if is_river
            else {"worker": "Send", "inserted_at": created}
        )
        if state not in ("pending", "scheduled"):
            row |= {"attempt": 1, "attempted_at": created, "attempted_by": [worker or "node1"]}
        if state in ("failed", "dead"):
            row["errors"] = [psycopg.types.json.Jsonb({"attempt": 1, "error": error})]
        if state in ("dead", "processed", "cancelled"):
            row["finalized_at" if is_river else f"{row['state']}_at"] = at
        return self.insert("river_job" if is_river else "oban_jobs", **row)

    def _add_solid(self, state, payload, queue, at, created, error, worker):
        arguments = json.dumps(
            {"arguments": [payload], "executions": int(state == "failed")}, separators=",:"
        )
        job = self.insert(
            "solid_queue_jobs",
            **{"queue_name": queue, "class_name": "Send", "arguments": arguments, "scheduled_at": at},
            **{
                "created_at": created,
                "updated_at": created,
                "finished_at": at if state == "processed" else None,
            },
        )
        name, _, message = error.partition(": ")
        later = "scheduled", {"queue_name": queue, "scheduled_at": at}
        executions = {
            "pending": ("ready", {"queue_name": queue}),
            "scheduled": later,
            "failed": later,
            "blocked": ("blocked", {"queue_name": queue, "concurrency_key": "k", "expires_at": at}),
            "processing": ("claimed", {"process_id": worker}),
            "dead": (
                "failed",
                {"error": {"exception_class": name, "message": message, "backtrace": ["a.rb:1"]}},
            ),
        }
        if state in executions:
            table, row = executions[state]
            self.insert(f"solid_queue_{table}_executions", job_id=job, created_at=created, **row)
        return job

    def _add_good(self, state, payload, queue, at, created, error, worker):
        job = uuid4()
        return self.insert(
            "good_jobs",
            **{
                "id": job,
                "active_job_id": job,
                "queue_name": queue,
                "job_class": "Send",
                "locked_by_id": worker,
            },
            **{"created_at": created, "updated_at": created, "scheduled_at": at},
            serialized_params={"arguments": [payload]},
            performed_at=at if state in ("processing", "dead", "processed") else None,
            finished_at=at if state in ("dead", "processed") else None,
            error=error if state in ("failed", "dead") else None,
        )

    def add_worker(self, queues, threads=1, seen_s=0):
        seen, started = ago(seen_s), ago(seen_s + 600)
        if self.kind == "goodjob":
            state = {"hostname": "web1", "pid": 7, "schedulers": [{"queues": queues, "max_threads": threads}]}
            return self.insert("good_job_processes", created_at=started, updated_at=seen, state=state)
        row = {"kind": "Worker", "name": str(uuid4()), "hostname": "web1", "pid": 7, "created_at": started}
        metadata = {"polling_interval": 0.1, "queues": queues, "thread_pool_size": threads}
        return self.insert("solid_queue_processes", **row, last_heartbeat_at=seen, metadata=metadata)


_backlogs = {}


def with_backlog(postgres, kind, folder, jobs):
    """For the contract: a database whose queue holds "item0", "item1" and so on. Tests share it."""
    if kind not in _backlogs:
        url, payloads = postgres.new_database(), [{"item": f"item{number}"} for number in range(jobs)]
        if kind in REAL_SYSTEMS:
            with App(kind, url, folder) as app:
                app.add(*payloads)
        else:
            schema = Schema(kind, url)
            for payload in payloads:
                schema.add("pending", payload)
        _backlogs[kind] = f"{kind}+{url}"
    target = _backlogs[kind]
    return target, "mail", f"{target}?schema=typo", _UNKNOWN_STATES.get(kind, set())
