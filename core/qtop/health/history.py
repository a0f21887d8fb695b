"""A bounded memory of earlier polls: the evidence that one reading cannot give."""

from datetime import datetime
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from qtop.model import Activity, Alert, Queue, Snapshot, least
from qtop.text import LONGEST_DURATION_S, timestamp

_KEPT_SAMPLES = 64
_SAMPLE_SPACING_S = 1
_RECENT_S = 60
_LATEST_S = 10
# An older sample says nothing of the present.
_FORGET_AFTER_S = 2 * 3600
# Work at some time between two polls further apart than this is not recent work.
_LONGEST_RECENT_GAP_S = 900


class Sample(Struct, array_like=True, gc=False):
    at: float
    pending: int | None
    processing: int | None
    processed: int | None
    failed: int | None
    dead: int | None
    enqueued_total: int | None
    processed_total: int | None
    failed_total: int | None
    cancelled: int | None
    workers: int | None
    rate_in: float | None = None
    rate_out: float | None = None


class Trail(Struct):
    samples: list[Sample]
    moved_at: float  # The last poll that found work going on, or none to do.
    worked_at: float | None = None  # The last that found work going on.
    workers_gone_at: float | None = None  # The last that came after one with live workers.


class History(Struct):
    trails: dict[str, Trail] = {}
    firing: dict[str, tuple[float, str]] = {}

    def inform(self, snapshot: Snapshot, now: float) -> Snapshot:
        """The snapshot with the activity that its source left unknown."""
        return replace(snapshot, queues=[self._informed(queue, now) for queue in snapshot.queues])

    def record(self, snapshot: Snapshot, now: float) -> None:
        """Remember a judged snapshot, and date its alerts."""
        self.trails = {queue.name: self._extended(queue, now) for queue in snapshot.queues}
        self.firing = {_key(a): self.firing.get(_key(a)) or _onset(a, snapshot, now) for a in snapshot.alerts}
        for alert in snapshot.alerts:
            if alert.since is None:
                began, alert.since = self.firing[_key(alert)]
                alert.firing_s = round(max(0, now - began), 1)

    def _trail(self, queue: Queue, now: float) -> Trail | None:
        trail = self.trails.get(queue.name)
        return trail if trail and 0 < now - trail.samples[-1].at < _FORGET_AFTER_S else None

    def _informed(self, queue: Queue, now: float) -> Queue:
        if queue.recent is not None or self._trail(queue, now) is None:
            return queue
        trail = self._extended(queue, now)
        return replace(
            queue,
            recent=_activity(trail.samples, _RECENT_S),
            latest=_activity(trail.samples, _LATEST_S),
            unchanged_s=_age(trail.moved_at, now),
            counts_moved_s=_age(trail.worked_at, now),
            workers_gone_s=_age(trail.workers_gone_at, now),
        )

    def _extended(self, queue: Queue, now: float) -> Trail:
        sample, trail = _sample(queue, now), self._trail(queue, now)
        if trail is None:
            return Trail([sample], now - _known_stillness_s(queue))
        samples, last = trail.samples, trail.samples[-1]
        crowded = len(samples) > 1 and last.at - samples[-2].at < _SAMPLE_SPACING_S
        worked = _shows_work(last, sample)
        return Trail(
            [*samples[1 - _KEPT_SAMPLES : -1 if crowded else None], sample],
            moved_at=now if worked or not (last.pending or last.processing) else trail.moved_at,
            worked_at=now if worked and now - last.at <= _LONGEST_RECENT_GAP_S else trail.worked_at,
            workers_gone_at=now if last.workers else trail.workers_gone_at,
        )


def _age(at: float | None, now: float) -> float | None:
    return None if at is None else round(now - at, 1)


def _key(alert: Alert) -> str:
    return f"{alert.rule} {alert.queue or ''}"


def _onset(alert: Alert, snapshot: Snapshot, now: float) -> tuple[float, str]:
    """On this host's clock, and on the source's."""
    age_s = min(alert.firing_s or 0, LONGEST_DURATION_S)
    if not age_s or alert.since:
        return now, snapshot.timestamp
    return now - age_s, timestamp(datetime.fromisoformat(snapshot.timestamp).timestamp() - age_s)


def _sample(queue: Queue, now: float) -> Sample:
    return Sample(now, *[getattr(queue, name) for name in Sample.__struct_fields__[1:]])


def _known_stillness_s(queue: Queue) -> float:
    """What a first reading shows of idle workers beside a backlog, lest the second take that back."""
    waited = queue.oldest_wait_s if queue.claimable_wait_s is None else queue.claimable_wait_s
    if waited is None or not queue.idle_workers or (queue.processing and queue.running is None):
        return 0
    return least(waited, queue.last_start_s, queue.last_end_s) or 0


def _shows_work(before: Sample, after: Sample) -> bool:
    """Whether a job started or ended in between. Arrivals, cancellations and expiries are not work."""

    def change(name: str) -> int:
        old, new = getattr(before, name), getattr(after, name)
        return 0 if old is None or new is None else int(new - old)

    rising = ("processing", "processed", "failed", "dead", "processed_total", "failed_total")
    left = -change("pending") - change("processing") - max(0, change("cancelled"))
    return left > 0 or any(change(name) > 0 for name in rising)


def _activity(samples: list[Sample], window_s: float) -> Activity:
    last = samples[-1]
    start = max((i for i, sample in enumerate(samples) if last.at - sample.at >= window_s), default=0)
    window = samples[start:]
    first = window[0]
    failed = _rise(window, "failed_total")
    if failed is None and (last.failed is not None or last.dead is not None):
        failed = (_rise(window, "failed") or 0) + (_rise(window, "dead") or 0)
    growth = None if last.pending is None or first.pending is None else last.pending - first.pending
    enqueued, processed = _rise(window, "enqueued_total"), _rise(window, "processed_total")
    return Activity(round(last.at - first.at, 3), enqueued, processed, failed, growth)


def _rise(samples: list[Sample], name: str) -> int | None:
    """The sum of its increases, so that a restart or a purge takes nothing away."""
    values = [getattr(sample, name) for sample in samples]
    if None in values:
        return None
    return sum(max(0, after - before) for before, after in pairwise(values))
