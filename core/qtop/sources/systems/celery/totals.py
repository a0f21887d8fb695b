"""How many tasks each queue has ended while qtop has watched, since Celery keeps no such count."""

from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct, field

from qtop.model import RECENT_S, UNKNOWN_QUEUE, Activity, Queue

_SAMPLE_SPACING_S = 1


class _Sample(Struct):
    at: float
    ended: int
    failed: int


class _Batch(Struct):
    """Tasks that were reported together. They join the total evenly, or its rate would leap and stop."""

    at: float
    over_s: float
    count: int


class _Counts(Struct):
    ended: int = 0  # Attempts, however they ended.
    failed: int = 0
    processed: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    ambiguous_at: float | None = None  # When a task that may have been this queue's was counted elsewhere.
    batches: list[_Batch] = []
    samples: deque[_Sample] = field(default_factory=deque)


class Totals:
    def __init__(self) -> None:
        self._queues: defaultdict[str, _Counts] = defaultdict(_Counts)
        self._polled_at: float | None = None

    def started(self, queue: str | None, at: float) -> None:
        counts = self._queues[queue or UNKNOWN_QUEUE]
        counts.started_at = max(counts.started_at or at, at)

    def ended(
        self, queue: str | None, count: int, now: float, candidates: Iterable[str], over_s: float = 0
    ) -> None:
        """`candidates` are the queues that they may be from. A late report covers `over_s`."""
        if count <= 0:
            return
        counts = self._queues[queue or UNKNOWN_QUEUE]
        counts.ended, counts.ended_at = counts.ended + count, now
        if over_s > 0:
            counts.batches.append(_Batch(now, min(over_s, RECENT_S), count))
        for name in () if queue else candidates:
            self._queues[name].ambiguous_at = now

    def failed(self, queue: str | None, now: float) -> None:
        counts = self._queues[queue or UNKNOWN_QUEUE]
        counts.failed, counts.ended_at = counts.failed + 1, now

    def has_unplaced(self, now: float) -> bool:
        """Whether a task of no known queue has ended lately."""
        ended_at = self._queues[UNKNOWN_QUEUE].ended_at
        return ended_at is not None and now - ended_at < RECENT_S

    def fill_in(
        self, queue: Queue, now: float, listened_s: float, *, counts_ends: bool, hears_failures: bool
    ) -> None:
        """Where failures go unheard, every task that ends counts as processed."""
        counts = self._queues[queue.name]
        queue.last_start_s, queue.last_end_s = (
            None if at is None else max(0, round(now - at, 3)) for at in (counts.started_at, counts.ended_at)
        )
        samples = counts.samples
        if not samples:
            samples.append(_Sample(self._polled_at or now - listened_s, 0, 0))
        if now - samples[-1].at >= _SAMPLE_SPACING_S:
            samples.append(_Sample(now, counts.ended, counts.failed))
        while len(samples) > 1 and now - samples[1].at >= RECENT_S:
            samples.popleft()
        first = samples[0]
        if self._polled_at is None and listened_s < _SAMPLE_SPACING_S:
            return
        counts.batches = [batch for batch in counts.batches if now < batch.at + batch.over_s]
        to_come = sum(batch.count * min(1, 1 - (now - batch.at) / batch.over_s) for batch in counts.batches)
        counts.processed = max(counts.processed, counts.ended - round(to_come) - counts.failed)
        failed = counts.failed - first.failed
        queue.recent = Activity(round(now - first.at, 3))
        if hears_failures or counts.failed:
            queue.failed_total, queue.recent.failed = counts.failed, failed
        if counts_ends and (counts.ambiguous_at is None or now - counts.ambiguous_at > RECENT_S):
            queue.processed_total = counts.processed
            queue.recent.processed = max(0, counts.ended - first.ended - failed)
        # Totals that began anew with each `qtop check` would make a false history.
        if self._polled_at is None:
            queue.processed_total = queue.failed_total = None

    def polled(self, queues: Iterable[str], now: float) -> None:
        self._polled_at = now
        self._queues = defaultdict(_Counts, {name: self._queues[name] for name in (*queues, UNKNOWN_QUEUE)})
