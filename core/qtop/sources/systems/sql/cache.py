"""Repeats a costly query seldom, so that watching a large table takes little of the database's time."""

import time
from typing import Any

from msgspec import Struct

from qtop.sources.systems.sql.database import USUAL_LIMIT_S, Database, QueryTimedOut

# A result is kept for this many times as long as it took.
OFTEN, SELDOM = 25, 200
_LONGEST_KEPT_S = 300
_COSTLY_S = 0.01
# Below this many jobs, a slow answer comes from the network or a busy host, and not from the query.
_MANY_JOBS = 20_000
_OPTIONAL_LIMIT_S = 3


class Result(Struct):
    rows: list[Any] | None  # None if it took too long.
    now: float  # When it was read, on the database's clock.
    read_at: float
    kept_s: float


class Cache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._results: dict[object, Result] = {}
        self.jobs: int | None = None  # How many there are, where that is known.

    def read(
        self, key: object, query: str, now: float, times: int = OFTEN, *, optional: bool = False
    ) -> Result:
        began, kept = time.monotonic(), self._results.get(key)
        if kept and began < kept.read_at + kept.kept_s and (self.jobs is None or self.jobs >= _MANY_JOBS):
            return kept
        try:
            rows = self._database.select(query, _OPTIONAL_LIMIT_S if optional else USUAL_LIMIT_S)
        except QueryTimedOut:
            if not optional:
                raise
            rows = None
        took_s = time.monotonic() - began
        kept_s = min(took_s * times, _LONGEST_KEPT_S) if took_s > _COSTLY_S else 0
        result = self._results[key] = Result(rows, now, began, kept_s)
        return result

    def is_kept_long(self, result: Result) -> bool:
        return result.kept_s > 1 and (self.jobs is None or self.jobs >= _MANY_JOBS)

    def forget(self) -> None:
        self._results = {}
