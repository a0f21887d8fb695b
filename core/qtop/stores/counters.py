"""Counters that change in the same transaction as the jobs that they count, so that readers need not count.

A row is keyed by bucket, cause and lane. Bucket 0 holds what is true now; any other holds the changes in
five seconds of the recent past. Cause 0 counts all jobs; any other counts those in one failure group.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from qtop.stores.states import PROCESSING, PUBLIC_STATE

BUCKET_S = 5


class Counts(Struct, gc=False):
    # Jobs in each public state.
    scheduled: int = 0
    pending: int = 0
    processing: int = 0
    processed: int = 0
    failed: int = 0
    dead: int = 0
    cancelled: int = 0
    # Running totals.
    enqueued: int = 0
    succeeded: int = 0
    failed_attempts: int = 0
    # Times, of which the latest is kept. For a cause, the end is that of its latest failure.
    last_start_at: float = 0
    last_end_at: float = 0
    last_success_at: float = 0
    last_failure_at: float = 0


class CounterRow(Counts, gc=False):
    bucket: int = 0
    cause: int = 0
    lane: int = 0


def is_time(column: str) -> bool:
    return column.endswith("_at")


# For each column of `Counts`, the SQL that combines several rows. PostgreSQL's sum() is a decimal.
TOTALS = {
    name: f"max({name})" if is_time(name) else f"CAST(sum({name}) AS bigint)"
    for name in Counts.__struct_fields__
}


def adding_to_counters(columns: Iterable[str], rows: str, table: str = "counters") -> str:
    """SQL that adds `rows`, a SELECT or VALUES with these columns, to the stored counters."""
    names = list(columns)
    updates = [
        f"{name} = greatest(counters.{name}, excluded.{name})"
        if is_time(name)
        else f"{name} = counters.{name} + excluded.{name}"
        for name in names
        if name in TOTALS
    ]
    return f"""INSERT INTO {table} ({", ".join(names)}) {rows}
        ON CONFLICT (bucket, cause, lane, shard) DO UPDATE SET {", ".join(updates)}"""


class CounterChanges:
    """What one transaction will add to the counters as it commits."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._rows: dict[tuple[int, int], CounterRow] = {}
        self._corrections: list[CounterRow] = []

    def count(self, lane: int, state: int, jobs: int, cause: int | None = None) -> None:
        """That many jobs entered the stored state; or if negative, left it."""
        if name := PUBLIC_STATE.get(state):
            for row in (self._row(lane), self._row(lane, cause)) if cause else (self._row(lane),):
                setattr(row, name, getattr(row, name) + jobs)
            if state == PROCESSING and jobs > 0:
                self._row(lane).last_start_at = self._now

    def enqueued(self, lane: int, state: int, jobs: int) -> None:
        self.count(lane, state, jobs)
        self._row(lane).enqueued += jobs

    def succeeded(self, lane: int, jobs: int, running_s: float | None) -> None:
        row = self._ended(lane, running_s)
        row.succeeded, row.last_success_at = row.succeeded + jobs, self._now

    def failed(self, lane: int, cause: int, running_s: float | None) -> None:
        row = self._ended(lane, running_s)
        row.failed_attempts, row.last_failure_at = row.failed_attempts + 1, self._now
        self._row(lane, cause).last_end_at = self._now

    def correct(self, row: CounterRow) -> None:
        """Changes the present counts alone, so that it does not show as activity."""
        self._corrections.append(row)

    def lanes(self) -> set[int]:
        """Those in which a job has come, gone or changed its public state."""
        return {lane for _, lane in self._rows}

    def rows(self) -> list[CounterRow]:
        """In key order, so that two writers cannot deadlock."""
        now = [self._rows[key] for key in sorted(self._rows)]
        bucket = int(self._now / BUCKET_S)
        return self._corrections + now + [replace(row, bucket=bucket) for row in now if not row.cause]

    def _row(self, lane: int, cause: int = 0) -> CounterRow:
        if (row := self._rows.get((cause, lane))) is None:
            row = self._rows[cause, lane] = CounterRow(cause=cause, lane=lane)
        return row

    def _ended(self, lane: int, running_s: float | None) -> CounterRow:
        row = self._row(lane)
        row.last_end_at = self._now
        if running_s is not None:
            row.last_start_at = max(row.last_start_at, self._now - running_s)
        return row
