"""The queue operations' SQL, as SQLite spells it."""

import functools
import re
import time
from collections.abc import Sequence
from typing import Any

import apsw
import msgspec

from qtop.stores.database import Row, Transaction
from qtop.stores.records import Options
from qtop.stores.sqlite.host import boot_id
from qtop.stores.tally import ADDING_UP, INTO_TALLIES, MARKS, SUMS

_REWRITES = (
    (r"= ANY\(ARRAY\(", "IN (SELECT * FROM ("),
    (r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))"),
    (r"FOR UPDATE( SKIP LOCKED)?", ""),
    (r"\bgreatest\(", "max("),
    (r"\bILIKE\b", "LIKE"),
    (r"\$(\d+)", r"?\1"),
)

_ADD_TALLY = f"{INTO_TALLIES} VALUES (0, ?, ?, ?{', ?' * len(SUMS + MARKS)}) {ADDING_UP}".replace(
    "greatest", "max"
)
_CATCH_UP = f"{INTO_TALLIES} SELECT * FROM uncounted WHERE TRUE {ADDING_UP}"


@functools.lru_cache(maxsize=500)
def _translated(sql: str) -> tuple[str, int]:
    """The statement, and how many parameters it takes."""
    count = max(map(int, re.findall(r"\$(\d+)", sql)), default=0)
    for pattern, replacement in _REWRITES:
        sql = re.sub(pattern, replacement, sql)
    return sql, count


class SqliteTransaction(Transaction):
    def __init__(self, connection: apsw.Connection, lanes: dict[int, Options]) -> None:
        super().__init__(time.time(), time.monotonic(), boot_id(), lanes)
        self._connection = connection

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        sql, count = _translated(sql)
        bound: list[Any] = [
            msgspec.json.encode(each).decode() if type(each) is list else each for each in parameters[:count]
        ]
        return self._connection.execute(sql, bound).fetchall()

    def run(self, sql: str, *parameters: object) -> int:
        self.rows(sql, *parameters)
        return self._connection.changes()

    def run_each(self, sql: str, parameters: Sequence[Row]) -> None:
        if parameters:
            self._connection.executemany(_translated(sql)[0], parameters)

    def insert_jobs(
        self, lane: int, phase: int, at: float, payloads: list[str], twins: list[str] | None
    ) -> list[int]:
        ((last,),) = self.rows("UPDATE meta SET counted = counted + $1 RETURNING counted", len(payloads))
        before = last - len(payloads)
        into, shared = (
            "INSERT INTO jobs (lane, state, at, created, id, payload, twin)",
            (lane, phase, at, self.now),
        )
        ids = list(range(before + 1, last + 1))
        if twins:
            rows = [(*shared, *each) for each in zip(ids, payloads, twins, strict=True)]
            self.run_each(f"{into} VALUES ($1, $2, $3, $4, $5, $6, $7)", rows)
        else:
            sql = f"{into} SELECT $1, $2, $3, $4, $5 + rowid, value, NULL FROM carray($6)"
            self.rows(sql, *shared, before, apsw.carray(tuple(payloads)))
        return ids

    def first_in_lanes(self, condition: str, order: str) -> str:
        # SQLite leaves each lane as soon as the rest of it cannot make the limit.
        return f"""SELECT at, id FROM jobs INDEXED BY jobs_in_order
            WHERE {condition} AND lane = ANY($1) ORDER BY {order} LIMIT $2"""

    def count_single_enqueues(self) -> None:
        if self.rows("SELECT 1 FROM meta WHERE counted < (SELECT max(id) FROM jobs)"):
            self.rows(_CATCH_UP)
            self.rows("UPDATE meta SET counted = (SELECT max(id) FROM jobs)")

    def save_tally(self) -> None:
        if rows := self.tally.rows():
            self._connection.executemany(_ADD_TALLY, rows)
