"""The queue operations' SQL, as PostgreSQL spells it."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import psycopg

from qtop.stores.database import Row, Transaction
from qtop.stores.records import Options
from qtop.stores.tally import ADDING_UP, INTO_TALLIES, MARKS, SUMS

OWN_SHARD = "1 + pg_backend_pid() % 251"

_TALLY_TYPES = ["bigint"] * (3 + len(SUMS)) + ["float8"] * len(MARKS)
_ADD_TALLIES = f"""{INTO_TALLIES} SELECT {OWN_SHARD}, * FROM unnest(
    {", ".join(f"${number}::{kind}[]" for number, kind in enumerate(_TALLY_TYPES, 1))}) {ADDING_UP}"""

# JSON and digests hold no raw newline, and one string is far quicker to send than a list.
_INSERT_JOBS = """WITH added AS (
        INSERT INTO jobs (lane, state, at, created, payload, twin)
        SELECT $1, $2, $3, $4, * FROM unnest(string_to_array($5, E'\\n'), string_to_array($6, E'\\n'))
        RETURNING id)
    SELECT json_agg(id ORDER BY id)::text FROM added"""
_BYTES_PER_INSERT = 4_000_000


@functools.lru_cache(maxsize=500)
def _translated(sql: str) -> bytes:
    return re.sub(r"INDEXED BY \w+|NOT INDEXED", "", sql).encode()


def _bound(value: object) -> object:
    """A list of numbers as an array literal, which psycopg would spell far more slowly."""
    if type(value) is list and not (value and isinstance(value[0], str)):
        return f"{{{msgspec.json.encode(value).decode()[1:-1]}}}"
    return value


class PostgresTransaction(Transaction):
    def __init__(self, cursor: psycopg.RawCursor[Any], now: float, lanes: dict[int, Options]) -> None:
        super().__init__(now, now, "", lanes)
        self._cursor = cursor

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        self.run(sql, *parameters)
        return self._cursor.fetchall()

    def run(self, sql: str, *parameters: object) -> int:
        return self._cursor.execute(_translated(sql), [_bound(each) for each in parameters]).rowcount

    def run_each(self, sql: str, parameters: Sequence[Row]) -> None:
        if len(parameters) == 1:
            self.run(sql, *parameters[0])
        elif parameters:
            self._cursor.executemany(_translated(sql), parameters)

    def insert_jobs(
        self, lane: int, phase: int, at: float, payloads: list[str], twins: list[str] | None
    ) -> list[int]:
        ids: list[int] = []
        step = max(1, _BYTES_PER_INSERT // (50 + max(map(len, payloads))))
        for start in range(0, len(payloads), step):
            columns = ["\n".join(column[start : start + step]) for column in (payloads, twins or [])]
            ids += msgspec.json.decode(self.rows(_INSERT_JOBS, lane, phase, at, self.now, *columns)[0][0])
        return ids

    def first_in_lanes(self, condition: str, order: str) -> str:
        return f"""SELECT at, id FROM unnest($1::integer[]) AS wanted (lane), LATERAL (
                SELECT at, id FROM jobs WHERE {condition} AND lane = wanted.lane
                ORDER BY {order} LIMIT $2
            ) AS first_of_lane ORDER BY {order} LIMIT $2"""

    def save_tally(self) -> None:
        if rows := self.tally.rows():
            self.run(_ADD_TALLIES, *map(list, zip(*rows, strict=True)))
