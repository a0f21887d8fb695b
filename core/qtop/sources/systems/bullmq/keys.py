"""Where BullMQ and Bull keep a queue, and the counts that every read starts from."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from msgspec import Struct

from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis

DELAYED_SCORE_PER_S = 4096 * 1000
# Only a worker with a free slot promotes a delayed job. One that is this late is waiting like any other.
_LATE_S = 2
_HEAD = 4


class Keys(Struct, frozen=True):
    prefix: str
    queue: str

    def __call__(self, name: str) -> str:
        """One of the queue's own keys, or the hash of the job with that id."""
        return f"{self.prefix}:{self.queue}:{name}"

    def public_id(self, job_id: str) -> str:
        """Each queue numbers its jobs from 1, so an id alone names no job."""
        return f"{self.queue}:{job_id}"


class WaitList(Struct):
    """`wait` or `paused`. Workers take from its right end."""

    name: str
    length: int
    head: list[str] = []  # Its first few entries, from the right.
    last: list[str] = []

    @property
    def jobs(self) -> int:
        return max(0, self.length - sum(map(is_marker, {*self.head, *self.last})))

    @property
    def leading_markers(self) -> int:
        return len(list(takewhile(is_marker, self.head)))


class Counts(Struct, kw_only=True):
    keys: Keys
    exists: bool
    is_bull: bool  # Rather than BullMQ.
    is_paused: bool
    added: int | None
    lists: list[WaitList]
    prioritized: int
    active: int
    delayed: int
    late: int  # Of the delayed.
    completed: int
    failed: int
    waiting_children: int
    concurrency: int | None  # Of all its workers together.
    rate_limit: int | None  # Unknown where it is a worker's option.

    @property
    def pending(self) -> int:
        return sum(each.jobs for each in self.lists) + self.prioritized + self.late

    @property
    def not_due(self) -> int:
        return self.delayed - self.late


def is_marker(job_id: str) -> bool:
    """Version 4 wakes its workers with entries that are not jobs."""
    return job_id.startswith("0:")


def read_counts(redis: Redis, queues: Iterable[Keys], now: float) -> list[Counts]:
    replies = redis.run_groups({keys: _count_commands(keys, now) for keys in queues})
    found = [_counts(keys, row) for keys, row in replies.items()]
    lists = [(counts.keys(each.name), each) for counts in found for each in counts.lists]
    ends = redis.run_groups({key: [("LRANGE", key, -_HEAD, -1), ("LRANGE", key, 0, 0)] for key, _ in lists})
    for key, each in lists:
        head, last = (reply or [] for reply in ends[key])
        each.head, each.last = head[::-1], last
    return found


def _count_commands(keys: Keys, now: float) -> list[Command]:
    return [
        ("HMGET", keys("meta"), "opts.maxLenEvents", "paused", "concurrency", "max"),
        ("GET", keys("id")),
        ("EXISTS", keys("events")),
        ("EXISTS", keys("meta-paused")),
        ("ZCOUNT", keys("delayed"), "-inf", int((now - _LATE_S) * DELAYED_SCORE_PER_S)),
        *(("LLEN", keys(name)) for name in ("paused", "wait", "active")),
        *(
            ("ZCARD", keys(name))
            for name in ("prioritized", "delayed", "completed", "failed", "waiting-children")
        ),
    ]


def _counts(keys: Keys, row: list[Any]) -> Counts:
    meta, added, *sizes = row
    most_events, pause_flag, concurrency, rate_limit = meta or [None] * 4
    has_events, bull_pause_flag, late, paused, wait, active, *sets = (size or 0 for size in sizes)
    prioritized, delayed, completed, failed, waiting_children = sets
    is_bull = not (has_events or most_events)
    return Counts(
        keys=keys,
        exists=any([*(meta or ()), parsing.count(added), *sizes]),
        is_bull=is_bull,
        is_paused=bool(bull_pause_flag if is_bull else pause_flag),
        added=parsing.count(added or 0),
        lists=[WaitList(name, size) for name, size in (("paused", paused), ("wait", wait)) if size],
        prioritized=prioritized,
        active=active,
        delayed=delayed,
        late=min(late, delayed),
        completed=completed,
        failed=failed,
        waiting_children=waiting_children,
        concurrency=parsing.count(concurrency),
        rate_limit=parsing.count(rate_limit),
    )
