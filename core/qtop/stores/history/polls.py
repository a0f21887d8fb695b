"""Writes the history of an attached system, from the polls of any number of processes."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping

from qtop.model import ALL_QUEUES, Activity, JudgedSnapshot, total
from qtop.stores.database import Database, Operations, Transaction, reads, writes
from qtop.stores.history import alerts
from qtop.stores.history.periods import (
    COUNTS,
    IDLE,
    KEPT_S,
    LONGEST_GAP_BRIDGED_S,
    MINUTE,
    WHOLE,
    Changes,
    Figures,
    Key,
    add_changes,
    series_of,
    start_of,
)
from qtop.stores.history.recorder import end_turn
from qtop.stores.history.samples import gauges_in, record_sample

_TURN_LAPSES_AFTER_S = 20
_LONGEST_SHARED_S = 630  # Nagios and cron often poll every five or ten minutes.
_SAVE = """INSERT INTO saved_polls (name, value) VALUES (:name, :value)
    ON CONFLICT (name) DO UPDATE SET value = :value"""

# From the counts that were saved with the last poll, to what each queue has done since.
ActivitySince = Callable[[bytes], Mapping[str, Activity]]


class Polls(Operations):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._id = os.urandom(8).hex()

    @writes(durable=False)
    def end_turn(self, tx: Transaction) -> None:
        end_turn(tx, self._id)

    @reads
    def saved(self, tx: Transaction, name: str) -> bytes | None:
        return next(iter(tx.values("SELECT value FROM saved_polls WHERE name = :name", name=name)), None)

    @writes(durable=False)
    def save(self, tx: Transaction, name: str, value: bytes) -> None:
        tx.run(_SAVE, name=name, value=value)

    @writes(durable=False)
    def record(
        self,
        tx: Transaction,
        snapshot: JudgedSnapshot,
        began_at: float,
        counts: bytes,
        since: ActivitySince,
        *,
        is_settled: bool,
    ) -> None:
        """A poll that began before the last was recorded is left out, or its counts could be added twice."""
        (previous_at,) = tx.values("SELECT sampled_at FROM recorder")
        if began_at < previous_at <= tx.now:
            return
        for earlier in tx.values("SELECT value FROM saved_polls WHERE name = 'counts'"):
            _add_activity(tx, since(earlier), previous_at)
        record_sample(tx, gauges_in(snapshot), previous_at)
        if is_settled and self._takes_turn(tx):
            alerts.track(tx, snapshot, _tracked_at(tx))
            tx.run(_SAVE, name="tracked_at", value=str(tx.now).encode())
        tx.run("UPDATE recorder SET sampled_at = :now", now=tx.now)
        tx.run(_SAVE, name="counts", value=counts)

    def _takes_turn(self, tx: Transaction) -> bool:
        """One process keeps the alerts. Two that disagreed would keep ending and beginning them."""
        (holder,) = tx.values("SELECT supervisor FROM recorder")
        if holder not in (None, self._id) and 0 <= tx.now - _tracked_at(tx) < _TURN_LAPSES_AFTER_S:
            return False
        tx.run("UPDATE recorder SET supervisor = :id", id=self._id)
        return True


def _tracked_at(tx: Transaction) -> float:
    return float(next(iter(tx.values("SELECT value FROM saved_polls WHERE name = 'tracked_at'")), tx.now))


def _add_activity(tx: Transaction, activity: Mapping[str, Activity], previous_at: float) -> None:
    """Shared evenly among the periods since the last poll. Where those are many, it is in none of them."""
    whole = Figures()
    for name in COUNTS:
        setattr(whole, name, total([getattr(each, name) for each in activity.values()]))
    idle = _share(whole, 0, 0)
    if together := activity.get(ALL_QUEUES):
        whole = Figures(together.enqueued, together.processed, together.failed)
    counts = {
        series_of(name): Figures(each.enqueued, each.processed, each.failed)
        for name, each in activity.items()
        if name != ALL_QUEUES
    }
    counts = {series: each for series, each in counts.items() if each != idle} | {WHOLE: whole, IDLE: idle}
    changes: Changes = defaultdict(Figures)
    gap_s = tx.now - previous_at
    for span_s in KEPT_S:
        if activity and 0 < gap_s <= max(
            span_s, _LONGEST_SHARED_S if span_s == MINUTE else LONGEST_GAP_BRIDGED_S
        ):
            for at in range(start_of(previous_at, span_s), int(tx.now) + 1, span_s):
                start, end = max(0, (at - previous_at) / gap_s), min(1, (at + span_s - previous_at) / gap_s)
                for series, each in counts.items():
                    changes[Key(span_s, at, series)] = _share(each, start, end)
    add_changes(tx, changes)


def _share(figures: Figures, start: float, end: float) -> Figures:
    """Rounded so that the shares add up to the whole."""
    share = Figures()
    for name in COUNTS:
        if (count := getattr(figures, name)) is not None:
            setattr(share, name, round(count * end) - round(count * start))
    return share
