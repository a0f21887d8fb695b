"""The queue operations' SQL, as PostgreSQL spells it."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from qtop.stores.counters import CounterRow, adding_to_counters, is_time
from qtop.stores.database import PARAMETER, JobColumns, Table, Transaction
from qtop.stores.postgres.session import Session
from qtop.stores.records import JobOptions

SHARDS = 251
OWN_SHARD = f"1 + pg_backend_pid() % {SHARDS}"
_COLUMNS = CounterRow.__struct_fields__
_ARRAYS = ", ".join(f":{name}::{'float8' if is_time(name) else 'bigint'}[]" for name in _COLUMNS)
_ADD_COUNTS = adding_to_counters(("shard", *_COLUMNS), f"SELECT {OWN_SHARD}, * FROM unnest({_ARRAYS})")
# One string is far quicker to send than a list.
FROM_LINES = """unnest(string_to_array(:payloads, E'\\n'), string_to_array(:dedupe_keys, E'\\n'),
    string_to_array(:lock_keys, E'\\n')) AS new"""
_INSERT_JOBS = f"""WITH added AS (
        INSERT INTO jobs (lane, state, state_at, created_at, payload, dedupe_key, lock_key)
        SELECT :lane, :state, :due_at, :now, new.* FROM {FROM_LINES}
        RETURNING id)
    SELECT json_agg(id ORDER BY id)::text FROM added"""
_BYTES_PER_INSERT = 4_000_000


class Statement:
    """With its `:name` parameters numbered, and without the hints that only SQLite takes."""

    def __init__(self, sql: str) -> None:
        self._names = list(dict.fromkeys(re.findall(PARAMETER, sql)))
        sql = re.sub(PARAMETER, lambda found: f"${self._names.index(found[1]) + 1}", sql)
        sql = re.sub(r"INDEXED BY \w+|NOT INDEXED", "", sql)
        self.sql = sql.replace("current_counters", "counters").encode()

    def bind(self, parameters: Mapping[str, object]) -> list[object]:
        return [_bound(parameters[name]) for name in self._names]


_statement = functools.lru_cache(maxsize=500)(Statement)


def _bound(value: object) -> object:
    """A list of numbers as an array literal, which psycopg would spell far more slowly."""
    if type(value) is list and not (value and isinstance(value[0], str)):
        return f"{{{msgspec.json.encode(value).decode()[1:-1]}}}"
    return value


def as_lines(jobs: JobColumns, part: slice = slice(None)) -> dict[str, str]:
    """The parameters of `FROM_LINES`."""
    return {name: "\n".join((column or [])[part]) for name, column in msgspec.structs.asdict(jobs).items()}


class PostgresTransaction(Transaction):
    overlaps_writers = True

    def __init__(self, session: Session, now: float, lanes: dict[int, JobOptions]) -> None:
        super().__init__(now, now, "", lanes)
        self._session, self._pipeline = session, session.pipeline

    def rows(self, sql: str, /, **parameters: object) -> list[Any]:
        self._pipeline.send((statement := _statement(sql)).sql, statement.bind(parameters))
        return self._pipeline.rows()

    def run(self, sql: str, /, **parameters: object) -> int:
        self._pipeline.send((statement := _statement(sql)).sql, statement.bind(parameters))
        return self._pipeline.reply().command_tuples or 0

    def run_each(self, sql: str, parameters: Sequence[Mapping[str, Any]]) -> None:
        statement = _statement(sql)
        for each in parameters:
            self._pipeline.send_ahead(statement.sql, statement.bind(each))

    def insert_jobs(self, lane: int, state: int, due_at: float, jobs: JobColumns) -> list[int]:
        ids: list[int] = []
        shared = {"lane": lane, "state": state, "due_at": due_at, "now": self.now}
        step = max(1, _BYTES_PER_INSERT // (50 + max(map(len, jobs.payloads))))
        for start in range(0, len(jobs.payloads), step):
            ids += msgspec.json.decode(
                self.values(_INSERT_JOBS, **as_lines(jobs, slice(start, start + step)), **shared)[0]
            )
        return ids

    def table(self, name: str, **columns: list[int] | list[float]) -> Table:
        arrays = ", ".join(
            f":{column}::{'float8' if isinstance(values[0], float) else 'bigint'}[]"
            for column, values in columns.items()
        )
        return Table(f"unnest({arrays}) AS {name} ({', '.join(columns)})", dict(columns))

    def first_in_lanes(self, condition: str, order: str) -> str:
        # One short index scan for each lane. With `lane = ANY(...)` it would read them all, and then sort.
        return f"""SELECT state_at, id FROM unnest(:lanes::integer[]) AS wanted (lane), LATERAL (
                SELECT state_at, id FROM jobs WHERE {condition} AND lane = wanted.lane
                ORDER BY {order} LIMIT :limit
            ) AS first_of_lane ORDER BY {order} LIMIT :limit"""

    def storable(self, text: str) -> str:
        text = super().storable(text)
        return text if self._session.holds_unicode else text.encode("ascii", "backslashreplace").decode()

    def save_counters(self) -> None:
        if rows := self.counters.rows():
            by_column = map(list, zip(*map(msgspec.structs.astuple, rows), strict=True))
            self.run_each(_ADD_COUNTS, [dict(zip(_COLUMNS, by_column, strict=True))])
