"""Evidence from the broker's own samples of the last minutes, so that one poll can judge a queue."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from msgspec import Struct

from qtop.config import AlertSettings
from qtop.model import RECENT_S, Activity, Queue, least
from qtop.sources.support import parsing
from qtop.sources.systems.rabbitmq.api import SAMPLE_SPACING_S, Row
from qtop.sources.systems.rabbitmq.listing import BrokerQueue

DONE = "ack", "deliver_no_ack", "get_no_ack"
_FETCHED = "get", "get_no_ack"
_DELIVERED = "deliver", "deliver_no_ack", *_FETCHED
_LATEST_S = 10
_SURELY_SAMPLED_S = 540
# A restart redelivers what its workers held, once. Redeliveries in this many samples are a loop.
_LOOPING_SAMPLES = 4


class Series(Struct):
    points: list[tuple[float, int]]  # Ages and values, youngest first.

    @classmethod
    def of(cls, details: Any, now: float) -> "Series":
        points = []
        for sample in map(parsing.record, parsing.items(parsing.record(details).get("samples"))):
            at, value = parsing.moment(sample.get("timestamp"), 1000), parsing.count(sample.get("sample"))
            if at is not None and value is not None:
                points.append((round(now - at, 3), value))
        return cls(sorted(points))

    def rises(self, window_s: float) -> list[int]:
        return [newer - older for (_, newer), (_, older) in pairwise(self._within(window_s)) if newer > older]

    def change(self, window_s: float) -> int:
        points = self._within(window_s)
        return points[0][1] - points[-1][1] if points else 0

    def last_rise_s(self) -> float | None:
        rises = (age_s for (age_s, newer), (_, older) in pairwise(self.points) if newer > older)
        return next((max(0, age_s) for age_s in rises), None)

    def occupied_s(self) -> float:
        """For how long it has been above zero, at least."""
        occupied_s = 0.0
        for age_s, value in self.points:
            if not value:
                break
            occupied_s = max(0, age_s)
        return occupied_s

    def _within(self, window_s: float) -> list[tuple[float, int]]:
        end = self.points[0][0] + window_s if self.points else 0
        return self.points[: bisect_right(self.points, end, key=lambda point: point[0])]


class Samples:
    def __init__(self, row: Row, now: float) -> None:
        self.ready = Series.of(row.get("messages_ready_details"), now)
        self.unacknowledged = Series.of(row.get("messages_unacknowledged_details"), now)
        self._stats, self._now = parsing.record(row.get("message_stats")), now

    @property
    def span_s(self) -> float:
        return max(0, self.ready.points[-1][0]) if self.ready.points else 0

    @property
    def is_draining(self) -> bool:
        """Whether some messages have left, even if as many have come."""
        has_fallen = any(newer < older for (_, newer), (_, older) in pairwise(self.ready.points))
        published = self._counter("publish")
        # Lengths and counters are reported at different moments, so one sample's worth proves nothing.
        slack = max(published.rises(self.span_s), default=0)
        return has_fallen or published.change(self.span_s) > self.ready.change(self.span_s) + 2 * slack

    def last_rise_s(self, counters: Iterable[str]) -> float | None:
        return least(*(self._counter(name).last_rise_s() for name in counters))

    def activity(self, window_s: float, dead: "Samples | None") -> Activity:
        is_looping = len(self._counter("redeliver").rises(RECENT_S)) >= _LOOPING_SAMPLES
        failed = sum(self._counter("redeliver").rises(window_s)) if is_looping else 0
        return Activity(
            window_s,
            enqueued=sum(self._counter("publish").rises(window_s)),
            processed=sum(sum(self._counter(name).rises(window_s)) for name in DONE),
            failed=failed + (sum(dead.ready.rises(window_s)) if dead else 0),
            growth=self.ready.change(window_s),
        )

    def _counter(self, name: str) -> Series:
        return Series.of(self._stats.get(f"{name}_details"), self._now)


def add_samples(queue: Queue, samples: Samples, dead: Samples | None, longest_limit_s: float) -> None:
    """A stall that outlasts the samples but not the alerts' limits is left for later polls to time."""
    queue.recent = samples.activity(RECENT_S, dead)
    if queue.workers == 0:  # Then only a client that polls with basic.get can still be there.
        queue.last_start_s = samples.last_rise_s(_FETCHED)
    else:
        # A queue reports its lengths sooner than channels report their deliveries.
        queue.last_start_s = least(samples.last_rise_s(_DELIVERED), samples.unacknowledged.last_rise_s())
        queue.last_end_s = samples.last_rise_s(DONE)
    busy_s = max(
        samples.ready.occupied_s() if queue.pending else 0,
        samples.unacknowledged.occupied_s() if queue.processing else 0,
    )
    if queue.pending:
        queue.claimable_wait_s = samples.ready.occupied_s()
    unchanged_s = least(busy_s, queue.last_start_s, queue.last_end_s) or 0
    if unchanged_s < samples.span_s or unchanged_s > longest_limit_s:
        queue.latest = samples.activity(_LATEST_S, dead)
        queue.unchanged_s, queue.watched_s = unchanged_s, samples.span_s


def doubt_celery_workers(queue: Queue, samples: Samples, limits: AlertSettings) -> None:
    """A Celery worker that has hung looks like one with long tasks, or with tasks that await their ETA."""
    unmoved_s = least(samples.unacknowledged.occupied_s(), queue.last_end_s) or 0
    if queue.pending and unmoved_s > limits.not_consuming:
        queue.idle_workers = None
    elif queue.pending == 0 and unmoved_s >= min(limits.stuck, _SURELY_SAMPLED_S):
        queue.pending = None


def add_rates(queue: Queue, listed: BrokerQueue) -> None:
    """For a queue that is moving, and was not sampled, from the rates of its last few seconds."""
    enqueued, processed = (round(listed.rate(*names) * _LATEST_S) for names in (["publish"], DONE))
    queue.recent = queue.latest = Activity(_LATEST_S, enqueued, processed, growth=enqueued - processed)
    queue.last_end_s = queue.unchanged_s = SAMPLE_SPACING_S
