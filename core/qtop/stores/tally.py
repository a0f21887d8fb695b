"""Counters that change in the same transaction as the jobs they count, so that no reader counts rows.

A row is keyed by slot, cause and lane. Slot 0 holds what is true now; a later slot holds the changes
in five seconds of the recent past. Cause 0 counts all jobs; any other counts those failed for it.
"""

from collections import defaultdict

from qtop.model import STATES
from qtop.stores.phases import PROCESSING, STATE_OF

SLOT_S = 5
SUMS = (*STATES, "enqueued", "succeeded", "errored")
MARKS = ("last_start", "last_end")

_COLUMN_OF = {phase: SUMS.index(state) for phase, state in STATE_OF.items()}
_ENQUEUED, _SUCCEEDED, _ERRORED, _LAST_START, _LAST_END = range(len(STATES), len(SUMS + MARKS))

INTO_TALLIES = f"INSERT INTO tallies (shard, slot, cause, lane, {', '.join(SUMS + MARKS)})"
ADDING_UP = "ON CONFLICT (slot, cause, lane, shard) DO UPDATE SET " + ", ".join(
    [f"{name} = tallies.{name} + excluded.{name}" for name in SUMS]
    + [f"{name} = greatest(tallies.{name}, excluded.{name})" for name in MARKS]
)
TOTALS = ", ".join([f"CAST(sum({name}) AS bigint)" for name in SUMS] + [f"max({name})" for name in MARKS])


class Tally:
    """One transaction's changes."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._changes: defaultdict[tuple[int, int], list[float]] = defaultdict(lambda: [0] * (_LAST_END + 1))

    def count(self, lane: int, phase: int, change: int, cause: int | None = None) -> None:
        if phase not in _COLUMN_OF:
            return
        self._changes[0, lane][_COLUMN_OF[phase]] += change
        if phase == PROCESSING and change > 0:
            self._changes[0, lane][_LAST_START] = self._now
        if cause:
            self._changes[cause, lane][_COLUMN_OF[phase]] += change
            if change > 0:
                self._changes[cause, lane][_LAST_END] = self._now

    def enqueued(self, lane: int, phase: int, jobs: int) -> None:
        self.count(lane, phase, jobs)
        self._changes[0, lane][_ENQUEUED] += jobs

    def ended(self, lane: int, attempts: int, *, succeeded: bool, running_s: float | None) -> None:
        change = self._changes[0, lane]
        change[_SUCCEEDED if succeeded else _ERRORED] += attempts
        change[_LAST_END] = self._now
        if running_s is not None:
            change[_LAST_START] = max(change[_LAST_START], self._now - running_s)

    def rows(self) -> list[tuple[float, ...]]:
        """Slot, cause, lane and changes; in key order, so that two writers cannot deadlock."""
        changes = sorted(self._changes.items())
        slot = int(self._now / SLOT_S)
        rows = [(0, cause, lane, *change) for (cause, lane), change in changes]
        return rows + [(slot, 0, lane, *change) for (cause, lane), change in changes if not cause]
