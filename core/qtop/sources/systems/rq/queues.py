"""RQ's queues: their counts, waits and running jobs."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from qtop.model import Queue, RunningJob, least
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.rq.keys import Keys, Overview
from qtop.sources.systems.rq.registries import QueueRegistries, Registry, read_sizes, shared_registries
from qtop.sources.systems.rq.running import Started, read_started
from qtop.sources.systems.rq.waiting import Share, oldest_enqueued, read_shares


class Queues(Struct):
    rows: list[Queue]
    running: list[RunningJob]


def read_queues(redis: Redis, keys: Keys, overview: Overview, served: Iterable[str]) -> Queues:
    """`served` are the queues that workers name, which RQ does not list until they have had a job."""
    now = overview.now
    shares: dict[str, list[Share]] = defaultdict(list)
    for share in read_shares(redis, keys, read_sizes(redis, shared_registries(keys, overview), now)):
        shares[share.queue].append(share)
    queues = {name: QueueRegistries.of(keys, name) for name in sorted({*overview.queues, *served, *shares})}
    sizes = read_sizes(redis, [registry for own in queues.values() for registry in own.all()], now)
    deferred = redis.run([("ZCARD", keys.registry("deferred", name)) for name in queues])
    started = read_started(redis, keys, [name for name, own in queues.items() if sizes[own.started]], now)
    first_due = _first_due(redis, keys, queues.values(), sizes)

    def queue(name: str, own: QueueRegistries, deferred: int | None) -> Queue:
        running = started.get(name) or Started()
        held = sum(share.jobs for share in shares[name] if share.registry.state == "pending")
        later = sum(share.jobs for share in shares[name] if share.registry.state == "scheduled")
        # A scheduled job stays where it is unless a scheduler runs, so one that is overdue is waiting.
        overdue = least(first_due.get(own.scheduled.key), *(share.first_due for share in shares[name]))
        pending = least(*(first_due.get(each.key) for each in (own.waiting, own.intermediate, own.ready)))
        other_states = {"deferred": deferred, "abandoned": running.abandoned}
        return Queue(
            name,
            paused=overview.is_suspended,
            pending=sizes[own.waiting] + sizes[own.intermediate] + sizes[own.ready] + held,
            scheduled=sizes[own.scheduled] + later,
            processing=max(0, sizes[own.started] - running.abandoned),
            processed=sizes[own.finished],
            dead=sizes[own.failed],
            cancelled=sizes[own.canceled],
            other_states={state: count for state, count in other_states.items() if count},
            oldest_wait_s=parsing.since(least(pending, overdue if overdue and overdue < now else None), now),
            claimable=sizes[own.waiting],
            claimable_wait_s=parsing.since(first_due.get(own.waiting.key), now),
            held_by="a rate limit" if held else None,
            running=running.longest,
        )

    running = [job for each in started.values() for job in each.jobs]
    return Queues(list(map(queue, queues, queues.values(), deferred)), running)


def _first_due(
    redis: Redis, keys: Keys, queues: Iterable[QueueRegistries], sizes: dict[Registry, int]
) -> dict[str, float | None]:
    """By key, the earliest time that a job in it was or will be due."""
    lists: dict[str, int] = {}
    sets: dict[str, list[Command]] = {}
    for own in queues:
        lists |= {each.key: sizes[each] for each in (own.waiting, own.intermediate) if sizes[each]}
        for each in (own.ready, own.scheduled):
            if sizes[each]:
                sets[each.key] = [("ZRANGE", each.key, 0, 0, "WITHSCORES")]
    scores = {key: parsing.moment(first[1]) for key, [first] in redis.run_groups(sets).items() if first}
    return scores | oldest_enqueued(redis, keys, lists)
