"""A bounded memory of earlier polls, for sources whose counts tell something only as they change."""

from datetime import datetime
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import asdict, replace

from qtop.durations import LONGEST_DURATION_S
from qtop.health.rates import NOISE_JOBS
from qtop.model import (
    ALL_QUEUES,
    RECENT_S,
    Activity,
    Alert,
    JudgedSnapshot,
    Queue,
    RunningJob,
    Snapshot,
    Totals,
    least,
)
from qtop.text import duration, timestamp

_KEPT_SAMPLES = 64
_SAMPLE_SPACING_S = 1
_LATEST_S = 10
_FORGET_AFTER_S = 2 * 3600
# Work at some time between two polls further apart than this is not recent work.
_LONGEST_RECENT_GAP_S = 900
_UNCOUNTED_DEAD_S = 24 * 3600


class Sample(Struct, gc=False):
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


class QueuePolls(Struct):
    samples: list[Sample]
    first_at: float  # The first poll, or the first after a gap too long to date what changed.
    moved_at: float  # The last poll that found work going on, or none to do.
    worked_at: float | None = None  # The last that found work going on.
    workers_gone_at: float | None = None  # The last that came after one with live workers.


class Onset(Struct):
    """When an alert began."""

    at: float  # On this host's clock.
    timestamp: str  # On the source's.


class DeadCount(Struct):
    at: float
    count: int


class RecentPolls(Struct):
    queues: dict[str, QueuePolls] = {}
    firing: dict[str, Onset] = {}
    held_since: dict[str, float] = {}  # By id, for jobs whose source cannot say when they were fetched.
    dead: dict[str, DeadCount] = {}  # By queue, while `dead_jobs` fires: the last count that was known.

    def with_uncounted_dead(self, snapshot: Snapshot, now: float) -> Snapshot:
        """That dead jobs can no longer be counted does not end their alert."""
        alerts = [
            Alert(
                "dead_jobs",
                "warning",
                queue.name,
                f"{queue.name}: dead jobs can no longer be counted; "
                f"{last.count:,} at the last count, {duration(max(0, now - last.at))} ago",
            )
            for queue in snapshot.queues
            if queue.dead is None and (last := self.dead.get(queue.name))
            if now - last.at < _UNCOUNTED_DEAD_S
        ]
        return replace(snapshot, alerts=[*snapshot.alerts, *alerts])

    def with_activity(self, snapshot: Snapshot, now: float) -> Snapshot:
        """The snapshot with the activity that its source left unknown."""
        for job in _held_jobs(snapshot):
            job.running_s = round(max(0, now - self.held_since.get(str(job.id), now)), 3)
        queues = [self._with_activity(queue, now) for queue in snapshot.queues]
        return replace(
            snapshot, queues=queues, totals=snapshot.totals and self._with_recent(snapshot.totals, now)
        )

    def record(self, snapshot: JudgedSnapshot, now: float) -> None:
        """Remember a judged snapshot, and date its alerts."""
        queues = [*snapshot.queues, *([_as_queue(snapshot.totals)] if snapshot.totals else [])]
        self.queues = {queue.name: self._extended(queue, now) for queue in queues}
        self.held_since = {str(job.id): now - job.running_s for job in _held_jobs(snapshot)}
        counts = self.dead | {queue.name: DeadCount(now, queue.dead) for queue in queues if queue.dead}
        alerting = {alert.queue for alert in snapshot.alerts if alert.rule == "dead_jobs"}
        self.dead = {name: count for name, count in counts.items() if name in alerting}
        self.firing = {a.key: self.firing.get(a.key) or _onset(a, snapshot, now) for a in snapshot.alerts}
        for alert in snapshot.alerts:
            if alert.since is None:
                onset = self.firing[alert.key]
                alert.since, alert.firing_s = onset.timestamp, round(max(0, now - onset.at), 1)

    def is_new(self, alert: Alert) -> bool:
        return alert.key not in self.firing

    def latest_samples(self) -> dict[str, Sample]:
        return {name: polls.samples[-1] for name, polls in self.queues.items()}

    def activity_since(self, earlier: dict[str, Sample]) -> dict[str, Activity]:
        """Of the queues that are in both."""
        latest = self.latest_samples()
        return {
            name: _activity([earlier[name], latest[name]], _FORGET_AFTER_S)
            for name in latest
            if name in earlier
        }

    def _recalled(self, queue: Queue, now: float) -> QueuePolls | None:
        past = self.queues.get(queue.name)
        return past if past and 0 < now - past.samples[-1].at < _FORGET_AFTER_S else None

    def _with_activity(self, queue: Queue, now: float) -> Queue:
        if queue.latest is not None or self._recalled(queue, now) is None:
            return queue
        past = self._extended(queue, now)
        return replace(
            queue,
            recent=_completed(queue.recent, _activity(past.samples, RECENT_S)),
            latest=_activity(past.samples, _LATEST_S),
            unchanged_s=_age(past.moved_at, now),
            watched_s=_age(past.first_at, now),
            counts_moved_s=_age(past.worked_at, now),
            workers_gone_s=_age(past.workers_gone_at, now),
        )

    def _with_recent(self, totals: Totals, now: float) -> Totals:
        """Less time than their lag says nothing: it may hold no report, or one that covers more."""
        samples = self._extended(_as_queue(totals), now).samples
        recent = totals.recent or _activity(
            [s for s in samples if now - s.at <= _LONGEST_RECENT_GAP_S], RECENT_S
        )
        return replace(totals, recent=recent if recent.window_s >= totals.lag_s else None)

    def _extended(self, queue: Queue, now: float) -> QueuePolls:
        sample, past = _sample(queue, now), self._recalled(queue, now)
        if past is None:
            return QueuePolls([sample], first_at=now, moved_at=now - _known_stall_s(queue))
        samples, last = past.samples, past.samples[-1]
        crowded = len(samples) > 1 and last.at - samples[-2].at < _SAMPLE_SPACING_S
        worked = _shows_work(last, sample)
        moved = worked or not (last.pending or last.processing)
        is_recent = now - last.at <= _LONGEST_RECENT_GAP_S
        return QueuePolls(
            [*samples[1 - _KEPT_SAMPLES : -1 if crowded else None], sample],
            first_at=now if moved and not is_recent else past.first_at,
            moved_at=now if moved else past.moved_at,
            worked_at=now if worked and is_recent else past.worked_at,
            workers_gone_at=now if last.workers else past.workers_gone_at,
        )


def _as_queue(totals: Totals) -> Queue:
    return Queue(ALL_QUEUES, processed_total=totals.processed, failed_total=totals.failed)


def _held_jobs(snapshot: Snapshot) -> list[RunningJob]:
    groups = [*(queue.running for queue in snapshot.queues), *(each.jobs for each in snapshot.workers or ())]
    return [job for jobs in groups if jobs for job in jobs if job.held_at_most_s is not None]


def _age(at: float | None, now: float) -> float | None:
    return None if at is None else round(now - at, 3)


def _onset(alert: Alert, snapshot: Snapshot, now: float) -> Onset:
    age_s = min(alert.firing_s or 0, LONGEST_DURATION_S)
    if not age_s or alert.since:
        return Onset(now, snapshot.timestamp)
    return Onset(now - age_s, timestamp(datetime.fromisoformat(snapshot.timestamp).timestamp() - age_s))


def _sample(queue: Queue, now: float) -> Sample:
    return Sample(at=now, **{name: getattr(queue, name) for name in Sample.__struct_fields__ if name != "at"})


def _known_stall_s(queue: Queue) -> float:
    """How long idle workers have ignored a backlog, by a first poll. Later polls count on from there."""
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
        if not failed and last.dead is None:
            failed = None  # Jobs may have failed for good, unseen.
    growth = None if last.pending is None or first.pending is None else last.pending - first.pending
    enqueued, processed = _rise(window, "enqueued_total"), _rise(window, "processed_total")
    return Activity(round(last.at - first.at, 3), enqueued, processed, failed, growth)


def _completed(given: Activity | None, seen: Activity) -> Activity:
    """What the source gave. The counts that it left unknown are those seen, scaled to its window."""
    if given is None or not seen.window_s:
        return given or seen
    counts = {
        name: round(count * given.window_s / seen.window_s)
        for name, count in asdict(seen).items()
        if count is not None and getattr(given, name) is None
    }
    if "growth" in counts and abs(seen.growth or 0) <= NOISE_JOBS:
        counts["growth"] = seen.growth or 0  # Scaled up, it would pass for a trend.
    return replace(given, **counts)


def _rise(samples: list[Sample], name: str) -> int | None:
    """The sum of its increases, so that a restart or a purge takes nothing away."""
    values = [getattr(sample, name) for sample in samples]
    if None in values:
        return None
    return sum(max(0, after - before) for before, after in pairwise(values))
