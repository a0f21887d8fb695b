"""The queue operations' SQL, as SQLite spells it."""

import functools
import re
import time
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import apsw
import msgspec

from qtop.stores.counters import BUCKET_S, CounterRow, adding_to_counters
from qtop.stores.database import JobColumns, Table, Transaction
from qtop.stores.records import JobOptions
from qtop.stores.sqlite.host import boot_id

# A single enqueue leaves the counters alone, which saves a third of its pages. Readers add these rows
# to the stored ones, and the next transaction stores them. Each job is in bucket 0 and in that of its time.
_UNCOUNTED = f"""SELECT own_bucket * is_recent AS bucket, lane, jobs FROM (
        SELECT CAST(state_at / {BUCKET_S} AS INTEGER) AS own_bucket, lane, count(*) AS jobs
        FROM jobs NOT INDEXED WHERE id > (SELECT last_counted_id FROM meta) GROUP BY own_bucket, lane
    ) CROSS JOIN (SELECT 0 AS is_recent UNION ALL SELECT 1)"""
_AS_COUNTS = {"bucket": "bucket", "lane": "lane", "pending": "jobs", "enqueued": "jobs"}
_COLUMNS = CounterRow.__struct_fields__
_CURRENT_COUNTERS = f"""(SELECT {", ".join(_COLUMNS)} FROM counters
    UNION ALL SELECT {", ".join(_AS_COUNTS.get(name, "0") for name in _COLUMNS)} FROM ({_UNCOUNTED}))"""
# Without a WHERE, SQLite would take ON CONFLICT for part of a join.
_COUNT_UNCOUNTED = adding_to_counters(
    _AS_COUNTS, f"SELECT {', '.join(_AS_COUNTS.values())} FROM ({_UNCOUNTED}) WHERE TRUE"
)
_ADD_COUNTS = adding_to_counters(_COLUMNS, f"VALUES ({', '.join('?' * len(_COLUMNS))})")

_REWRITES = (
    (r"= ANY\(ARRAY\(", "IN (SELECT * FROM ("),
    (r"= ANY\((:\w+)\)", r"IN (SELECT value FROM json_each(\1))"),
    (r"FOR UPDATE( SKIP LOCKED)?", ""),
    (r"\bgreatest\(", "max("),
    (r"\bILIKE\b", "LIKE"),
    (r"\bcurrent_counters\b", _CURRENT_COUNTERS),
)


@functools.lru_cache(maxsize=500)
def _translated(sql: str) -> str:
    for pattern, replacement in _REWRITES:
        sql = re.sub(pattern, replacement, sql)
    return sql


class SqliteTransaction(Transaction):
    def __init__(self, connection: apsw.Connection, lanes: dict[int, JobOptions]) -> None:
        super().__init__(time.time(), time.monotonic(), boot_id(), lanes)
        self._connection = connection

    def rows(self, sql: str, /, **parameters: Any) -> list[Any]:
        for name, value in parameters.items():
            if type(value) is list:
                parameters[name] = msgspec.json.encode(value).decode()
        return self._connection.execute(_translated(sql), parameters).fetchall()

    def run(self, sql: str, /, **parameters: object) -> int:
        self.rows(sql, **parameters)
        return self._connection.changes()

    def run_each(self, sql: str, parameters: Sequence[Mapping[str, Any]]) -> None:
        if parameters:
            self._connection.executemany(_translated(sql), parameters)

    def insert_jobs(self, lane: int, state: int, due_at: float, jobs: JobColumns) -> list[int]:
        payloads = jobs.payloads
        sql = "UPDATE meta SET last_counted_id = last_counted_id + :jobs RETURNING last_counted_id - :jobs"
        (before,) = self.values(sql, jobs=len(payloads))
        ids = list(range(before + 1, before + len(payloads) + 1))
        into = "INSERT INTO jobs (lane, state, state_at, created_at, id, payload, dedupe_key, lock_key)"
        shared = {"lane": lane, "state": state, "due_at": due_at, "now": self.now}
        if jobs.dedupe_keys or jobs.lock_keys:
            rows = [
                {**shared, "id": job_id, "payload": payload, "key": key, "lock": lock}
                for job_id, payload, key, lock in zip_longest(
                    ids, payloads, jobs.dedupe_keys or (), jobs.lock_keys or ()
                )
            ]
            self.run_each(f"{into} VALUES (:lane, :state, :due_at, :now, :id, :payload, :key, :lock)", rows)
        else:
            sql = f"""{into} SELECT :lane, :state, :due_at, :now, :before + rowid, value, NULL, NULL
                FROM carray(:all)"""
            self.rows(sql, **shared, before=before, all=apsw.carray(tuple(payloads)))
        return ids

    def table(self, name: str, **columns: list[int] | list[float]) -> Table:
        values = ", ".join(f"value ->> {place} AS {column}" for place, column in enumerate(columns))
        rows = list(zip(*columns.values(), strict=True))
        return Table(f"(SELECT {values} FROM json_each(:{name})) AS {name}", {name: rows})

    def first_in_lanes(self, condition: str, order: str) -> str:
        # SQLite leaves each lane as soon as the rest of it cannot make the limit.
        return f"""SELECT state_at, id FROM jobs INDEXED BY jobs_in_order
            WHERE {condition} AND lane = ANY(:lanes) ORDER BY {order} LIMIT :limit"""

    def count_single_enqueues(self) -> None:
        if self.rows("SELECT 1 FROM meta WHERE last_counted_id < (SELECT max(id) FROM jobs)"):
            self.rows(_COUNT_UNCOUNTED)
            self.rows("UPDATE meta SET last_counted_id = (SELECT max(id) FROM jobs)")

    def save_counters(self) -> None:
        if rows := self.counters.rows():
            self._connection.executemany(_translated(_ADD_COUNTS), map(msgspec.structs.astuple, rows))
