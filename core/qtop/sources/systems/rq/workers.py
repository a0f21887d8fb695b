"""RQ's workers, and how many of them serve each queue."""

from collections import Counter, defaultdict
from functools import cache

from msgspec import Struct

from qtop.model import Worker
from qtop.sources.support import parsing
from qtop.sources.systems.rq.connection import Redis
from qtop.sources.systems.rq.keys import Keys, Overview, epoch

_FIELDS = (
    "state",
    "queues",
    "last_heartbeat",
    "birth",
    "hostname",
    "pid",
    "successful_job_count",
    "failed_job_count",
)
_NO_HASH = [None] * len(_FIELDS)
# A worker calls itself idle between any two jobs, and beats just then.
_BETWEEN_JOBS_S = 5


class Staff(Struct):
    """Live workers, by queue."""

    live: Counter[str]
    idle: Counter[str]
    resting: Counter[str]  # Idle, and not merely between two jobs.


def read_workers(redis: Redis, keys: Keys, overview: Overview) -> tuple[list[Worker], Staff]:
    rows = redis.ask([("HMGET", key, *_FIELDS) for key in overview.workers])
    now, key_prefix = overview.now, keys.worker("")
    # Most workers share these values with many others.
    names_in, count = cache(_names_in), cache(parsing.count)
    workers, stale = [], {}
    alike: Counter[tuple[tuple[str, ...], bool, bool]] = Counter()
    for key, row in zip(overview.workers, rows, strict=True):
        name = key.removeprefix(key_prefix)
        # The hash expires unless the worker beats, and an idle one beats only every seven minutes.
        if row is None or row == _NO_HASH:
            stale[key] = Worker(name, name, (), "stale")
            workers.append(stale[key])
            continue
        state, queues, heartbeat, birth, hostname, pid, processed, failed = row
        born = epoch(birth)
        worker = Worker(
            name,
            name,
            names_in(queues),
            "active",
            active_jobs=int(state == "busy"),
            processed=count(processed or "0"),
            failed=count(failed or "0"),
            last_seen_s=parsing.since(epoch(heartbeat), now),
            uptime_s=parsing.since(born, now),
            concurrency=1,
            hostname=hostname or None,
            pid=parsing.count(pid),
            registered_at=parsing.iso(born),
        )
        workers.append(worker)
        alike[worker.queues, state == "idle", (worker.last_seen_s or 0) > _BETWEEN_JOBS_S] += 1
    if stale:
        _find_queues_of(stale, redis, keys, overview.queues)
    return workers, _staff(alike)


def _names_in(queues: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in (queues or "").split(",") if name))


def _staff(alike: Counter[tuple[tuple[str, ...], bool, bool]]) -> Staff:
    staff = Staff(Counter(), Counter(), Counter())
    for (queues, is_idle, is_silent), found in alike.items():
        for queue in queues:
            staff.live[queue] += found
            staff.idle[queue] += found * is_idle
            staff.resting[queue] += found * (is_idle and is_silent)
    return staff


def _find_queues_of(stale: dict[str, Worker], redis: Redis, keys: Keys, queues: list[str]) -> None:
    served: dict[str, list[str]] = defaultdict(list)
    listeners = redis.ask([("SMEMBERS", keys.listeners(queue)) for queue in queues])
    for queue, members in zip(queues, listeners, strict=True):
        for key in stale.keys() & (members or ()):
            served[key].append(queue)
    for key, names in served.items():
        stale[key].queues = tuple(names)
