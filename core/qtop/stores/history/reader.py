"""Reads history, with what the counters hold of the last minutes."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from qtop.errors import TooLarge
from qtop.model import AlertSpan, History, HistoryFilter, HistoryRow, Series
from qtop.stores.counters import BUCKET_S, TOTALS, CounterRow
from qtop.stores.database import Operations, Transaction, columns, reads
from qtop.stores.history import alerts
from qtop.stores.history.histograms import percentile
from qtop.stores.history.periods import (
    COUNTS,
    HOUR,
    IDLE,
    KEPT_S,
    MINUTE,
    WHOLE,
    Figures,
    Key,
    load,
    series_of,
    start_of,
)
from qtop.stores.history.samples import counted, series_with
from qtop.stores.read.capacity import Capacity
from qtop.stores.read.events import operators_actions
from qtop.stores.read.lanes import lane_counts
from qtop.text import timestamp

_MOST_SPANS = 500
_MOST_CELLS = 300_000
_UNFOLDED = f"""SELECT {columns(CounterRow, bucket="min(bucket)", **TOTALS)} FROM (
        SELECT *, bucket / :buckets AS period FROM current_counters AS counts
        WHERE bucket BETWEEN :first AND :last AND cause = 0 AND lane = ANY(:lanes)
    ) AS recent GROUP BY period, cause, lane"""


class _Subject(Struct):
    """The series that add up to a queue, a task or the whole target."""

    series: list[int]
    queues: set[str] | None


class HistoryReader(Operations):
    @reads
    def history(self, tx: Transaction, wanted: HistoryFilter) -> History:
        since, until = max(wanted.since, tx.now - KEPT_S[HOUR]), min(wanted.until or tx.now, tx.now)
        stored_s = _stored_span(tx, since, wanted.span_s or MINUTE)
        span_s = -(-(wanted.span_s or MINUTE) // stored_s) * stored_s
        subject = _subject(wanted.queue, wanted.task, _queues_of_tasks(tx) if wanted.task else {})
        times = range(start_of(since, span_s), int(until) + 1, span_s)
        (rows,) = _rows(tx, [subject], times, stored_s)
        first = next((at for at, row in enumerate(rows) if row.is_recorded), len(rows))
        spans = alerts.spans(tx, _MOST_SPANS, since, until, subject.queues)
        return History(
            rows[first:],
            [span for span in spans if wanted.task is None or span.task in (None, wanted.task)],
            operators_actions(tx, since, until, subject.queues),
        )

    @reads
    def trends(
        self, tx: Transaction, by: Series, names: Sequence[str], span_s: int, rows: int
    ) -> dict[str, list[HistoryRow]]:
        stored_s = _stored_span(tx, tx.now - span_s * rows, span_s)
        span_s = -(-span_s // stored_s) * stored_s
        queues = _queues_of_tasks(tx) if by == "task" else {}
        subjects = [
            _subject(None, name or None, queues) if by == "task" else _subject(name or None, None, {})
            for name in names
        ]
        last = start_of(tx.now, span_s)
        times = range(last - (rows - 1) * span_s, last + 1, span_s)
        return dict(zip(names, _rows(tx, subjects, times, stored_s), strict=True))

    @reads
    def alert_spans(self, tx: Transaction, limit: int) -> list[AlertSpan]:
        return alerts.spans(tx, limit)

    @reads
    def task_names(self, tx: Transaction) -> set[str]:
        return set(_queues_of_tasks(tx))


def _stored_span(tx: Transaction, since: float, span_s: int) -> int:
    """The longest that makes up `span_s`; or else the shortest that reaches back so far."""
    (minutes_from,) = tx.values("SELECT minutes_from FROM recorder")
    reaching = [
        each
        for each, kept_s in KEPT_S.items()
        if since >= tx.now - kept_s - MINUTE and (each != MINUTE or since >= minutes_from)
    ] or [HOUR]
    return max([each for each in reaching if span_s % each == 0], default=reaching[0])


def _queues_of_tasks(tx: Transaction) -> dict[str, set[str]]:
    queues = defaultdict(set)
    for options in map(tx.options, tx.values("SELECT id FROM lanes")):
        queues[options.task].add(options.queue)
    return queues


def _subject(queue: str | None, task: str | None, queues_of_tasks: dict[str, set[str]]) -> _Subject:
    if task is None:
        return _Subject([WHOLE], None) if queue is None else _Subject([series_of(queue)], {queue})
    queues = queues_of_tasks.get(task, set()) if queue is None else {queue}
    return _Subject([series_of(each, task) for each in queues], queues)


def _rows(tx: Transaction, subjects: list[_Subject], times: range, stored_s: int) -> list[list[HistoryRow]]:
    periods = range(times.start, min(times.start + len(times) * times.step, int(tx.now) + 1), stored_s)
    queues = {queue for subject in subjects for queue in subject.queues or ()}
    series = {IDLE, *map(series_of, queues), *(each for subject in subjects for each in subject.series)}
    if len(periods) * len(subjects) > _MOST_CELLS:
        raise TooLarge("That is too much history at once. Ask for fewer names or a shorter time.")
    stored = defaultdict(Figures, load(tx, stored_s, periods, series))
    if periods:
        _add_unfolded(tx, stored, periods, series, queues)
    recorded = defaultdict(list)
    for at in sorted({key.at for key in stored}):
        recorded[start_of(at, times.step)].append(at)
    starts = [timestamp(at) for at in times]
    return [
        [
            _row(
                start,
                times.step,
                [_figures(stored, subject, stored_s, each) for each in recorded.get(at, ())],
            )
            for at, start in zip(times, starts, strict=True)
        ]
        for subject in subjects
    ]


def _add_unfolded(
    tx: Transaction, stored: defaultdict[Key, Figures], periods: range, series: set[int], queues: set[str]
) -> None:
    """The counts that are still in the counters, and the backlog and workers of this moment."""
    span_s, counts = periods.step, lane_counts(tx)
    lanes = {lane: own for lane in counts if (own := series.intersection(series_with(tx.options(lane))))}
    if not counts:  # It is an attached system's file, or a store that has had no job.
        return
    buckets = {"first": max(1, periods[0] // BUCKET_S), "last": (periods[-1] + span_s) // BUCKET_S - 1}
    for row in tx.fetch(CounterRow, _UNFOLDED, buckets=span_s // BUCKET_S, lanes=list(lanes), **buckets):
        for each in lanes[row.lane]:
            stored[Key(span_s, start_of(row.bucket * BUCKET_S, span_s), each)].add(counted(row))
    if (present := start_of(tx.now, span_s)) in periods:
        capacity = Capacity(tx)
        gauges = {each: Figures(pending=0) for each in series - {IDLE}}
        for lane, own in lanes.items():
            for each in own:
                gauges[each].pending = (gauges[each].pending or 0) + counts[lane].pending
        for queue in queues:
            gauges[series_of(queue)].workers = capacity.live(queue)
        if WHOLE in gauges:
            gauges[WHOLE].workers = capacity.live_workers
        for each, sample in gauges.items():
            stored[Key(span_s, present, each)].take_sample(sample, span_s)


def _figures(stored: dict[Key, Figures], subject: _Subject, span_s: int, at: int) -> Figures:
    figures = Figures()
    idle = stored.get(Key(span_s, at, IDLE)) or Figures()
    for each in subject.series:
        if own := stored.get(Key(span_s, at, each)):
            figures.add(own)
            if own.pending is not None:
                figures.pending = (figures.pending or 0) + own.pending
    for name in (*COUNTS, "pending"):
        if getattr(figures, name) is None:
            setattr(figures, name, getattr(idle, name))
    # A task has its queue's workers.
    for each in [WHOLE] if subject.queues is None else map(series_of, subject.queues):
        own = stored.get(Key(span_s, at, each))
        workers = own.workers if own and (own.workers is not None or each == WHOLE) else idle.workers
        if workers is not None:
            figures.workers = max(figures.workers or 0, workers)
    return figures


def _row(start: str, span_s: int, periods: list[Figures]) -> HistoryRow:
    if not periods:
        return HistoryRow(start, span_s)
    merged, *others = periods
    for each in others:
        merged.add(each)
        merged.keep_worst(each)
    row = HistoryRow(
        start, span_s, merged.enqueued, merged.processed, merged.failed, merged.pending, merged.workers
    )
    if merged.waits and merged.runs:
        row.wait_p95_s = percentile(merged.waits, 0.95)
        row.run_p50_s, row.run_p95_s = percentile(merged.runs, 0.5), percentile(merged.runs, 0.95)
    return row
