"""Delayed messages. Only its body tells one that is scheduled from one that awaits a retry."""

import time
from collections import Counter
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from msgspec import Struct

from qtop.errors import TooLarge
from qtop.model import RECENT_S, State
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.support.retries import SAMPLED_SCHEDULED
from qtop.sources.support.samples import SampleCache, scaled
from qtop.sources.systems.dramatiq.keys import Keys, delayed
from qtop.sources.systems.dramatiq.messages import Message, parse_message

_SCANNED_PER_CALL = 200
_SAMPLED_IN_ALL = 5000
_LISTING_LIMIT_S = 30
_LATE_AFTER_S = 10


class DelayedCounts(Struct):
    """What a queue's delayed messages come to."""

    scheduled: int = 0
    failed: int = 0
    recently_failed: int = 0
    overdue_s: float | None = None
    last_failed: list[Message] = []


class _Sample(Struct):
    counts: Counter[State]
    failure_times: list[float]
    overdue_s: float | None  # When it was read: since then, a worker may have moved that message.
    last_failed: list[Message]


class DelayedMessages:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._samples: SampleCache[_Sample] = SampleCache()
        self._listings: SampleCache[dict[State, list[str]]] = SampleCache()

    def read(self, sizes: dict[str, int], now: float) -> dict[str, DelayedCounts]:
        sizes = {queue: size for queue, size in sizes.items() if size}
        most = max(_SCANNED_PER_CALL, _SAMPLED_IN_ALL // (len(sizes) or 1))
        return {queue: self._delays(queue, size, most, now) for queue, size in sizes.items()}

    def ids(self, queue: str, size: int) -> dict[State, list[str]]:
        """By state, soonest due first. A hash has no order, so this reads all of it."""

        def read() -> dict[State, list[str]]:
            ids: dict[State, list[str]] = {"scheduled": [], "failed": []}
            for _, message_id, state in sorted(
                (m.due_at or 0, m.id, m.delayed_state) for m in self._scan(queue)
            ):
                ids[state].append(message_id)
            return ids

        return self._listings.get(queue, size, read) if size else {}

    def _delays(self, queue: str, size: int, most: int, now: float) -> DelayedCounts:
        sample = self._samples.get(queue, min(size, most), lambda: self._sample(queue, most, now))
        scale = size / (sample.counts.total() or 1)
        counts = scaled(sample.counts, scale)
        recent = round(scale * sum(at > now - RECENT_S for at in sample.failure_times))
        return DelayedCounts(
            counts.get("scheduled", 0), counts.get("failed", 0), recent, sample.overdue_s, sample.last_failed
        )

    def _sample(self, queue: str, most: int, now: float) -> _Sample:
        """Ids are random, so the start of a scan is an even sample."""
        messages = list(islice(self._scan(queue), most))
        failed = [each for each in messages if each.failures]
        late = (each.due_at for each in messages if each.due_at and each.due_at < now - _LATE_AFTER_S)
        return _Sample(
            Counter(each.delayed_state for each in messages),
            [each.failed_at for each in failed if each.failed_at],
            parsing.since(min(late, default=None), now),
            nlargest(SAMPLED_SCHEDULED, failed, key=lambda each: each.failed_at or 0),
        )

    def _scan(self, queue: str) -> Iterator[Message]:
        key, cursor, seen = self._keys.bodies(delayed(queue)), None, set()
        deadline = time.monotonic() + _LISTING_LIMIT_S
        while cursor != b"0":
            if time.monotonic() > deadline:
                raise TooLarge(f"There are too many delayed messages to read in {_LISTING_LIMIT_S}s.")
            [reply] = self._redis.run(
                [("HSCAN", key, cursor or 0, "COUNT", _SCANNED_PER_CALL)], as_bytes=True
            )
            cursor, fields = reply or (b"0", [])
            for message_id, body in pairs(fields):
                if message_id not in seen:
                    seen.add(message_id)
                    yield parse_message(message_id.decode(errors="replace"), body)
