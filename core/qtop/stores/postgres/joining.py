"""Adds jobs in a transaction that is the caller's own, and that may stay open for any time.

So it locks nothing that another connection could need. The lane is made beforehand, on qtop's connection.
The counts go into a shard that is this transaction's alone. A request that coalesces is stored as a
scheduled job that is due, and merges when it is promoted.
"""

import asyncio
from collections.abc import Generator
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.rows import tuple_row

from qtop.errors import BadInput, Unavailable
from qtop.model import Job
from qtop.stores import Store
from qtop.stores.counters import BUCKET_S, adding_to_counters
from qtop.stores.database import columns
from qtop.stores.job_ids import no_such_job, parse_job_id
from qtop.stores.postgres.connecting import translated
from qtop.stores.postgres.listener import CHANNEL
from qtop.stores.postgres.session import LANES_OID, NOW
from qtop.stores.postgres.transaction import FROM_LINES, SHARDS, Statement, as_lines
from qtop.stores.read.job import JobRow, job_from
from qtop.stores.records import NewJobs
from qtop.stores.states import MERGED, PENDING, SCHEDULED
from qtop.stores.versions import SCHEMA_VERSION
from qtop.stores.write.enqueue import job_columns

# A statement that failed would abort the caller's transaction, so this one comes first.
_HAS_STORE = Statement("""SELECT 1 FROM pg_catalog.pg_class, pg_catalog.pg_namespace AS schema
    WHERE relname = 'meta' AND relnamespace = schema.oid AND nspname = 'qtop'
        AND has_schema_privilege(schema.oid, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT')""")
# With the database's name, since a copy of a store has the same identity.
_IDENTITY = "SELECT identity || current_database()::text FROM qtop.meta"
_JOB = Statement(f"SELECT {columns(JobRow)} FROM qtop.jobs WHERE id = :id AND state <> {MERGED}")
_COUNT = adding_to_counters(
    ("shard", "bucket", "lane", "pending", "scheduled", "enqueued"),
    f"""SELECT {SHARDS + 1} + txid_current() % 2000000000, bucket, :lane,
        count(*) FILTER (WHERE state = {PENDING}), count(*) FILTER (WHERE state = {SCHEDULED}), count(*)
    FROM added, unnest(ARRAY[0, floor(created_at / {BUCKET_S})]) AS bucket GROUP BY bucket""",
    table="qtop.counters",
)
_ADD = Statement(f"""WITH added AS (
        INSERT INTO qtop.jobs (lane, state, state_at, created_at, payload, dedupe_key, lock_key)
        SELECT :lane::integer, :state::smallint, greatest(:due_at::float8, now + :delay_s::float8), now, new.*
        FROM (SELECT {NOW} AS now) AS clock, qtop.meta, {FROM_LINES}
        WHERE version = {SCHEMA_VERSION} AND {LANES_OID} = :lanes_oid::bigint RETURNING id, state, created_at
    ), counted AS ({_COUNT})
    SELECT array_agg(id ORDER BY id), pg_notify('{CHANNEL}', '') FROM added""")

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]
# Yields each statement with its parameters, and is sent its rows. So it suits both kinds of connection.
Steps = Generator[tuple[bytes, list[object]], list[Any], Any]
_identities: WeakKeyDictionary[AnyConnection, str] = WeakKeyDictionary()


class Joining:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._identity, self._lanes_oid = "", 0

    def is_on_store(self, connection: psycopg.Connection[Any]) -> bool:
        self._identify()
        return bool(self._run(connection, self._is_on_store(connection)))

    def add(self, connection: object, jobs: NewJobs) -> list[int]:
        if not isinstance(connection, psycopg.Connection):
            raise _wrong_kind(connection)
        return list(self._run(connection, self._add(connection, jobs, self._lane_of(jobs))))

    async def aadd(self, connection: object, jobs: NewJobs) -> list[int]:
        if not isinstance(connection, psycopg.AsyncConnection):
            return await asyncio.to_thread(self.add, connection, jobs)
        steps = self._add(connection, jobs, await asyncio.to_thread(self._lane_of, jobs))
        with translated(self._store.database.target):
            async with psycopg.AsyncRawCursor(connection, row_factory=tuple_row) as cursor:
                try:
                    step = next(steps)
                    while True:
                        step = steps.send(await (await cursor.execute(*step)).fetchall())
                except StopIteration as end:
                    return list(end.value)

    def uncommitted_job(self, connection: psycopg.Connection[Any], job_id: str) -> Job:
        """One that only the caller's transaction can see so far."""

        def steps() -> Steps:
            return (yield _JOB.sql, _JOB.bind({"id": parse_job_id(job_id)}))

        if not (rows := self._run(connection, steps())):
            raise no_such_job(job_id)
        return self._store.database.read(lambda tx: job_from(tx, JobRow(*rows[0])))

    def _lane_of(self, jobs: NewJobs) -> int:
        self._identify()
        return self._store.enqueue.lane_of(jobs)

    def _identify(self) -> None:
        if not self._identity:
            sql = f"SELECT ({_IDENTITY}), {LANES_OID}"
            ((self._identity, self._lanes_oid),) = self._store.database.read(lambda tx: tx.rows(sql))

    def _run(self, connection: psycopg.Connection[Any], steps: Steps) -> Any:
        with (
            translated(self._store.database.target),
            psycopg.RawCursor(connection, row_factory=tuple_row) as cursor,
        ):
            try:
                step = next(steps)
                while True:
                    step = steps.send(cursor.execute(*step).fetchall())
            except StopIteration as end:
                return end.value

    def _is_on_store(self, connection: AnyConnection) -> Steps:
        if _identities.get(connection) != self._identity and (yield _HAS_STORE.sql, []):
            rows = yield _IDENTITY.encode(), []
            _identities[connection] = rows[0][0] if rows else ""
        return _identities.get(connection) == self._identity

    def _add(self, connection: AnyConnection, jobs: NewJobs, lane: int) -> Steps:
        label = self._store.database.target.label
        if not (yield from self._is_on_store(connection)):
            raise BadInput(
                f"That connection is not to {label}, the engine's database, or may not use its schema."
            )
        if not jobs.payloads:
            return []
        is_timed = jobs.delay_s is not None or jobs.due_at is not None
        values = {
            "lane": lane,
            "lanes_oid": self._lanes_oid,
            "state": SCHEDULED if is_timed or jobs.options.coalesce else PENDING,
            "due_at": jobs.due_at,
            "delay_s": float(jobs.delay_s or (0 if is_timed else jobs.options.debounce)),
        }
        ((ids, _),) = yield _ADD.sql, _ADD.bind(values | as_lines(job_columns(jobs)))
        if ids is None:
            self._identity = ""
            raise Unavailable(f"The store in {label} was migrated or restored. No job was added: try again.")
        return ids


def _wrong_kind(connection: object) -> BadInput:
    if isinstance(connection, psycopg.AsyncConnection):
        return BadInput("With an async connection, use: await task.using(connection=...).aenqueue(...)")
    return BadInput(f"connection= takes a psycopg 3 connection, not a {type(connection).__name__}.")
