"""One reading of Dramatiq's keys: what is in each queue, and who has fetched from it."""

from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from qtop.model import RECENT_S
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs, server_time
from qtop.sources.systems.dramatiq.keys import Keys, dead, delayed

STALE_AFTER_S = 60  # As Dramatiq itself judges.
_MOST_HEARTBEATS = 5000
_MOST_SETS_TRIED = 20_000


class ListCounts(Struct):
    """A queue, or its delay queue."""

    waiting: int
    stored: int  # Waiting or fetched.
    head: str | None
    fetched: dict[str, int] = {}  # By worker.


class QueueCounts(Struct):
    ready: ListCounts
    delayed: ListCounts
    dead: int
    recently_dead: int
    last_death_at: float | None

    def lists(self, name: str) -> dict[str, ListCounts]:
        return {name: self.ready, delayed(name): self.delayed}


class Reading(Struct):
    now: float
    beats: dict[str, float]  # Of workers and producers alike, each on its own clock. Latest first.
    queues: dict[str, QueueCounts]

    def lists(self) -> dict[str, ListCounts]:
        return {key: each for name, queue in self.queues.items() for key, each in queue.lists(name).items()}


def take_reading(redis: Redis, keys: Keys, names: Iterable[str]) -> Reading:
    clock, beats = redis.run(
        [("TIME",), ("ZREVRANGE", keys.heartbeats, 0, _MOST_HEARTBEATS - 1, "WITHSCORES")]
    )
    now = server_time(clock)
    replies = redis.run_groups(
        {
            name: [
                *(
                    command
                    for each in (name, delayed(name))
                    for command in (
                        ("LLEN", keys.ids(each)),
                        ("HLEN", keys.bodies(each)),
                        ("LINDEX", keys.ids(each), 0),
                    )
                ),
                ("ZCARD", keys.ids(dead(name))),
                ("ZCOUNT", keys.ids(dead(name)), (now - RECENT_S) * 1000, "+inf"),
                ("ZRANGE", keys.ids(dead(name)), -1, -1, "WITHSCORES"),
            ]
            for name in sorted(names)
        }
    )
    reading = Reading(
        now,
        {each: parsing.moment(score, 1000) or 0 for each, score in pairs(beats)},
        {name: _queue(*each) for name, each in replies.items()},
    )
    is_fresh = {each: now - at <= STALE_AFTER_S for each, at in reading.beats.items()}
    for fresh in (True, False):
        _find_fetched(redis, keys, reading, [each for each in is_fresh if is_fresh[each] == fresh])
    return reading


def _queue(*replies: object) -> QueueCounts:
    waiting, stored, head, delays_waiting, delays_stored, delays_head, deaths, recent, last = replies
    return QueueCounts(
        ListCounts(_count(waiting), _count(stored), parsing.text(head)),
        ListCounts(_count(delays_waiting), _count(delays_stored), parsing.text(delays_head)),
        _count(deaths),
        _count(recent),
        parsing.moment(parsing.items(last)[1], 1000) if last else None,
    )


def _count(reply: object) -> int:
    return parsing.count(reply) or 0


def _find_fetched(redis: Redis, keys: Keys, reading: Reading, clients: list[str]) -> None:
    """No key lists a worker's sets, so each is tried, for the queues that have messages unaccounted for."""
    lists = {
        name: counts
        for name, counts in reading.lists().items()
        if counts.stored > counts.waiting + sum(counts.fetched.values())
    }
    sets = list(islice(((client, name) for client in clients for name in lists), _MOST_SETS_TRIED))
    for (client, name), count in zip(
        sets, redis.run([("SCARD", keys.fetched(*pair)) for pair in sets]), strict=True
    ):
        if count:
            lists[name].fetched[client] = count
