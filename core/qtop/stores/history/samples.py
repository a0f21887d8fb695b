"""Turns snapshots and counters into the figures of history's series."""

from collections import Counter, defaultdict

from qtop.model import JudgedSnapshot, total
from qtop.stores.counters import CounterRow
from qtop.stores.database import Transaction
from qtop.stores.history.periods import (
    IDLE,
    KEPT_S,
    LONGEST_GAP_BRIDGED_S,
    WHOLE,
    Changes,
    Figures,
    Key,
    add_changes,
    series_of,
    set_gauges,
    start_of,
)
from qtop.stores.records import JobOptions


def series_with(options: JobOptions) -> list[int]:
    return [WHOLE, series_of(options.queue), series_of(options.queue, options.task)]


def counted(row: CounterRow) -> Figures:
    """Zero is left to `IDLE`, since producers count even while nobody records."""
    return Figures(row.enqueued or None, row.succeeded or None, row.failed_attempts or None)


def gauges_in(snapshot: JudgedSnapshot) -> dict[int, Figures]:
    samples = {
        series_of(each.name): Figures(pending=each.pending, workers=each.workers) for each in snapshot.queues
    }
    pending = total([queue.pending for queue in snapshot.queues])
    workers = Counter(queue.workers for queue in snapshot.queues)
    commonest = None if None in workers or not workers else workers.most_common(1)[0][0]
    samples[WHOLE] = Figures(pending=pending, workers=snapshot.summary.active)
    samples[IDLE] = Figures(pending=None if pending is None else 0, workers=commonest)
    return samples


def record_sample(
    tx: Transaction, samples: dict[int, Figures], previous_at: float, *, counts_are_known: bool = False
) -> None:
    """It stands for the periods since the previous one too, unless that was long ago."""
    first = previous_at if 0 <= tx.now - previous_at <= LONGEST_GAP_BRIDGED_S else tx.now
    changes: Changes = defaultdict(Figures)
    for span_s in KEPT_S:
        present = start_of(tx.now, span_s)
        for at in range(min(present, start_of(first, span_s) + span_s), present + 1, span_s):
            set_gauges(tx, span_s, at, samples)
            if counts_are_known:
                changes[Key(span_s, at, IDLE)] = Figures(0, 0, 0)
    add_changes(tx, changes)
