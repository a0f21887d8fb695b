"""RQ's queues: a list of waiting jobs each, and a sorted set for every other state."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct

from qtop.model import Job, Queue, State
from qtop.sources.support import parsing
from qtop.sources.support.job_ranges import Shelf
from qtop.sources.support.job_times import longest_running, longest_wait
from qtop.sources.systems.rq.connection import Command, Redis
from qtop.sources.systems.rq.jobs import read_jobs, read_timed_jobs
from qtop.sources.systems.rq.keys import Keys, Overview
from qtop.sources.systems.rq.workers import Staff

# Jobs can jump the queue, so the oldest is not always the first.
_HEAD = 5
# Past this many running jobs in a queue, it is judged by its counts.
_TIMED_RUNNING = 200
_SAMPLED_RATE_LIMITED = 1000


class _Place(Struct, frozen=True):
    """One Redis key that holds job ids."""

    state: State
    key: str
    is_list: bool = False
    expires: bool = False  # The score is an expiry, and expired members linger until a worker tidies up.

    def sizing(self, now: float) -> list[Command]:
        """Commands whose replies add up to its size."""
        if self.expires:
            # A score below zero means for ever.
            return [("ZCOUNT", self.key, f"({now}", "+inf"), ("ZCOUNT", self.key, "-inf", "(0")]
        return [("LLEN" if self.is_list else "ZCARD", self.key)]

    def ids(self, redis: Redis, start: int, count: int, now: float) -> list[str]:
        if not self.expires:
            verb = "LRANGE" if self.is_list else "ZREVRANGE" if self.state == "cancelled" else "ZRANGE"
            return _job_ids(redis.ask([(verb, self.key, start, start + count - 1)])[0])
        # By rank, because a range by score takes time in proportion to its offset.
        expiring, lasting = (size or 0 for size in redis.ask(self.sizing(now)))
        ranges: list[Command] = []
        if start < expiring:
            ranges.append(("ZREVRANGE", self.key, start, min(start + count, expiring) - 1))
        if lasting and start + count > expiring:
            ranges.append(
                ("ZRANGE", self.key, max(0, start - expiring), min(start + count - expiring, lasting) - 1)
            )
        return [job_id for members in redis.ask(ranges) for job_id in _job_ids(members)]


def read_queues(redis: Redis, keys: Keys, overview: Overview, staff: Staff) -> list[Queue]:
    now = overview.now
    held_back, held_heads = _rate_limited(redis, keys, overview)
    names = sorted({*overview.queues, *staff.live, *held_back})
    sizes = _sizes(redis, {name: _places(keys, name) for name in names}, now)
    clues = _ask_each(redis, {name: _clue_commands(keys, name, now) for name in names})
    heads = {name: _job_ids(clues[name][0]) for name in names}
    running = {
        name: _job_ids(clues[name][1]) for name in names if len(clues[name][1] or ()) <= _TIMED_RUNNING
    }
    ids = [job_id for group in (*heads.values(), *running.values(), held_heads) for job_id in group]
    timed = {job[0].id: job for job in read_timed_jobs(redis, keys, ids, now) if job}

    def found(ids: Iterable[str], state: State) -> list[tuple[Job, float | None]]:
        return [timed[job_id] for job_id in ids if job_id in timed and timed[job_id][0].state == state]

    queues = []
    for name in names:
        _, _, next_due, deferred, abandoned = clues[name]
        counts: dict[Any, Any] = Counter(pending=held_back[name])
        for place, size in sizes[name]:
            counts[place.state] += size
        claimable = sizes[name][0][1]
        head = [job for job, _ in found(heads[name], "pending")]
        held = [job for job, _ in found(held_heads, "pending") if job.queue == name]
        waits = (longest_wait(head + held), _overdue_s(next_due, now))
        queues.append(
            Queue(
                name,
                paused=overview.is_suspended,
                **counts,
                other_states={k: n for k, n in (("deferred", deferred), ("abandoned", abandoned)) if n},
                oldest_wait_s=max((wait for wait in waits if wait is not None), default=None),
                claimable=claimable,
                claimable_wait_s=longest_wait(head),
                running=longest_running(found(running[name], "processing")) if name in running else None,
                workers=staff.live[name],
                idle_workers=(staff.resting if claimable else staff.idle)[name],
            )
        )
    return queues


def read_shelves(redis: Redis, keys: Keys, overview: Overview, names: list[str]) -> list[Shelf]:
    places: dict[Any, list[_Place]] = {name: _places(keys, name) for name in names}
    places[None] = [_Place("pending", keys.rate_limited(limit)) for limit in overview.rate_limits]
    return [
        _shelf(redis, keys, place, queue, size, overview.now)
        for queue, sized in _sizes(redis, places, overview.now).items()
        for place, size in sized
    ]


def dead_shelf(redis: Redis, keys: Keys, queue: str, size: int, now: float) -> Shelf:
    [place] = [place for place in _places(keys, queue) if place.state == "dead"]
    return _shelf(redis, keys, place, queue, size, now)


def _places(keys: Keys, queue: str) -> list[_Place]:
    """The first is the one that workers take from."""
    return [
        _Place("pending", keys.queue(queue), is_list=True),
        _Place("pending", f"{keys.queue(queue)}:intermediate", is_list=True),
        _Place("pending", keys.registry("ready", queue)),
        _Place("scheduled", keys.registry("scheduled", queue)),
        _Place("processing", keys.registry("wip", queue), expires=True),
        _Place("processed", keys.registry("finished", queue), expires=True),
        _Place("dead", keys.registry("failed", queue), expires=True),
        _Place("cancelled", keys.registry("canceled", queue)),
    ]


def _clue_commands(keys: Keys, queue: str, now: float) -> list[Command]:
    started = keys.registry("wip", queue)
    return [
        ("LRANGE", keys.queue(queue), 0, _HEAD - 1),
        ("ZRANGEBYSCORE", started, f"({now}", "+inf", "LIMIT", 0, _TIMED_RUNNING + 1),
        ("ZRANGE", keys.registry("scheduled", queue), 0, 0, "WITHSCORES"),
        ("ZCARD", keys.registry("deferred", queue)),
        ("ZCOUNT", started, 0, now),
    ]


def _shelf(redis: Redis, keys: Keys, place: _Place, queue: str | None, size: int, now: float) -> Shelf:
    def read(start: int, count: int) -> list[Job | None]:
        return read_jobs(redis, keys, place.ids(redis, start, count, now), now)

    return Shelf(place.state, queue, size, read)


def _sizes(
    redis: Redis, places: Mapping[str, list[_Place]], now: float
) -> dict[str, list[tuple[_Place, int]]]:
    replies = _ask_each(redis, {place.key: place.sizing(now) for group in places.values() for place in group})
    return {
        name: [(place, sum(filter(None, replies[place.key]))) for place in group]
        for name, group in places.items()
    }


def _rate_limited(redis: Redis, keys: Keys, overview: Overview) -> tuple[Counter[str], list[str]]:
    """How many jobs of each queue a rate limit holds back, and the oldest under each limit."""
    commands: dict[str, list[Command]] = {
        key: [("ZCARD", key), ("ZRANGE", key, 0, _SAMPLED_RATE_LIMITED - 1)]
        for key in map(keys.rate_limited, overview.rate_limits)
    }
    limits = {key: (size, ids) for key, (size, ids) in _ask_each(redis, commands).items() if ids}
    origins = _ask_each(
        redis,
        {key: [("HGET", keys.job(job_id), "origin") for job_id in ids] for key, (_, ids) in limits.items()},
    )
    held_back: Counter[str] = Counter()
    for key, (size, ids) in limits.items():
        shares = Counter(filter(None, origins[key]))
        # Only the job says which queue it is for. Those past the sample go to the commonest.
        for commonest, _ in shares.most_common(1):
            shares[commonest] += max(0, size - len(ids))
        held_back += shares
    return held_back, [ids[0] for _, ids in limits.values()]


def _overdue_s(next_due: list[str] | None, now: float) -> float | None:
    """Scheduled jobs stay where they are unless a worker runs --with-scheduler."""
    due = parsing.moment(next_due[1]) if next_due else None
    return parsing.since(due, now) if due and due < now else None


def _ask_each(redis: Redis, commands: Mapping[str, list[Command]]) -> dict[str, list[Any]]:
    replies = iter(redis.ask([command for group in commands.values() for command in group]))
    return {name: list(islice(replies, len(group))) for name, group in commands.items()}


def _job_ids(members: list[str] | None) -> list[str]:
    # A started job is listed as "job:execution".
    return [member.partition(":")[0] for member in members or ()]
