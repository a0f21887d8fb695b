"""Each queue's share of the scheduled, retry and dead sets, which only their members can tell."""

import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from qtop.model import RECENT_S, UNKNOWN_QUEUE, State
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.support.samples import SampleCache, scaled
from qtop.sources.systems.sidekiq.keys import Keys, Overview
from qtop.sources.systems.sidekiq.payloads import Envelope, envelope, epoch

SLICE = 100  # Members to a command, so that none is slow even where jobs are large.
_SLICES_PER_TRIP = 20
_BUDGET_S = 0.3
_KEPT_MEMBERS = 100
_QUEUES_WITH_MEMBERS = 50
# Processes look for due jobs about every 5 s, and first do so up to 15 s after they start.
_LATE_AFTER_S = 20

Member = tuple[bytes, float | None]  # A payload and its score.


class Share(Struct):
    count: int | None = 0
    recently_failed: int = 0
    last_failed_at: float | None = None
    newest: list[Member] = []  # The last few to fail.


class _Sample(Struct):
    size: int = 0
    counts: dict[str, int] = {}
    failure_times: dict[str, list[float]] = {}  # By queue, latest first.
    newest: dict[str, list[Member]] = {}


class Sets:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self.cache: SampleCache[_Sample] = SampleCache()
        self._next_trip: dict[str, int] = {}  # By key, for the sets that were last read only in part.

    def shares(self, state: State, overview: Overview) -> defaultdict[str, Share]:
        """A queue that is missing from a part of the set may yet have jobs in the rest."""
        key, size = self._keys.set_of(state), overview.sizes[state]
        if not size:
            return defaultdict(Share)
        ends = self._redis.run([("ZRANGE", key, end, end) for end in (0, -1)], as_bytes=True)
        sample = self.cache.get(
            state, size, lambda: self._sample(state, size), None if key in self._next_trip else ends
        )
        scale, shares = size / (sample.size or 1), {}
        for queue, count in scaled(sample.counts, scale).items():
            times = sample.failure_times.get(queue, [])
            recent = sum(at > overview.now - RECENT_S for at in times)
            shares[queue] = Share(
                count, round(recent * scale), max(times, default=None), sample.newest.get(queue, [])
            )
        return defaultdict(lambda: Share(None if key in self._next_trip else 0), shares)

    def overdue(self, overview: Overview) -> dict[str, float]:
        """By queue, the due time of the earliest job that a process should have moved to it by now."""
        late = overview.now - _LATE_AFTER_S
        states: tuple[State, ...] = "scheduled", "failed"
        commands: list[Command] = [
            ("ZRANGEBYSCORE", self._keys.set_of(state), "-inf", late, "WITHSCORES", "LIMIT", 0, SLICE)
            for state in states
            if overview.sizes[state]
        ]
        due: dict[str, float] = {}
        for reply in self._redis.run(commands, as_bytes=True):
            for payload, score in members_in(reply):
                queue = _queue_of(envelope(payload))
                due[queue] = min(due.get(queue, late), score or late)
        return due

    def _sample(self, state: State, size: int) -> _Sample:
        counts: dict[str, int] = defaultdict(int)
        failures: dict[str, list[tuple[float, Member]]] = defaultdict(list)
        for member in self._spread_members(self._keys.set_of(state), size):
            fields = envelope(member[0])
            counts[queue := _queue_of(fields)] += 1
            if state != "scheduled":
                at = member[1] if state == "dead" else epoch(fields.retried_at or fields.failed_at)
                failures[queue].append((at or 0, member))
        for each in failures.values():
            each.sort(key=lambda failure: -failure[0])
        largest = sorted(failures, key=lambda queue: -counts[queue])[:_QUEUES_WITH_MEMBERS]
        return _Sample(
            sum(counts.values()),
            dict(counts),
            {queue: [at for at, _ in each if at] for queue, each in failures.items()},
            {queue: [member for _, member in failures[queue][:_KEPT_MEMBERS]] for queue in largest},
        )

    def _spread_members(self, key: str, size: int) -> Iterator[Member]:
        """Every trip spans the whole set, so a sample is even. The next goes on where time ran out."""
        starts, deadline = range(0, size, SLICE), time.monotonic() + _BUDGET_S
        trips, first = -(-len(starts) // _SLICES_PER_TRIP), self._next_trip.pop(key, 0)
        for trip in range(first, first + trips):
            if trip > first and time.monotonic() > deadline:
                self._next_trip[key] = trip % trips
                return
            commands: list[Command] = [
                ("ZREVRANGE", key, start, start + SLICE - 1, "WITHSCORES")
                for start in starts[trip % trips :: trips]
            ]
            for reply in self._redis.run(commands, as_bytes=True):
                yield from members_in(reply)


def members_in(reply: list[bytes] | None) -> list[Member]:
    return [(payload, parsing.moment(score)) for payload, score in pairs(reply)]


def _queue_of(fields: Envelope) -> str:
    return parsing.text(fields.queue) or UNKNOWN_QUEUE
