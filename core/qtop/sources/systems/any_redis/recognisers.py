"""How to tell each system's keys from others that look like them."""

import re
from collections.abc import Callable

from msgspec import Struct

from qtop.sources.support.redis import Redis


class Recogniser(Struct, frozen=True, kw_only=True):
    name: str
    scheme: str
    patterns: tuple[str, ...]  # Of keys that may be its own, including those that its source scans for.
    prefix_of: Callable[[str], str]
    owns: Callable[[Redis, str], bool]
    usual_prefix: str = ""
    # Where to look in a large database: at these keys, at all that start so, and at what clients' names give.
    usual_keys: tuple[str, ...] = ()
    usual_starts: tuple[str, ...] = ()
    keys_of_client: Callable[[str], list[str]] = lambda name: []


def _types(redis: Redis, *keys: str) -> list[str | None]:
    return redis.run([("TYPE", key) for key in keys], tolerant=True)


def _member(redis: Redis, key: str) -> str:
    return redis.run([("SRANDMEMBER", key)], tolerant=True)[0] or ""


def _is_rq(redis: Redis, key: str) -> bool:
    """rq:queues holds rq:queue:NAME, and rq:workers likewise."""
    return _member(redis, key).startswith(f"{key[:-1]}:")


def _is_sidekiq(redis: Redis, key: str) -> bool:
    start = re.sub(r"(queues|processes)$", "", key)
    names = "queues", "processes", "stat:processed", "workers"
    queues, processes, total, workers = _types(redis, *(start + name for name in names))
    if processes == "set" and _types(redis, start + _member(redis, f"{start}processes")) == ["hash"]:
        return True
    if queues != "set":
        return False
    [job] = redis.run([("LINDEX", f"{start}queue:{_member(redis, f'{start}queues')}", 0)], tolerant=True)
    # Resque has keys of the same names.
    return '"jid"' in job if job else total == "string" and workers != "set" and start != "resque:"


def _is_bull(redis: Redis, key: str) -> bool:
    start = key.rpartition(":")[0]
    checked, counter, events, *jobs = _types(
        redis,
        *(
            f"{start}:{name}"
            for name in ("stalled-check", "id", "events", "wait", "paused", "failed", "delayed", "completed")
        ),
    )
    [version] = redis.run([("HGET", f"{start}:meta", "opts.maxLenEvents")], tolerant=True)
    has_jobs = counter == "string" and (events == "stream" or bool({"list", "zset"} & set(jobs)))
    return checked == "string" or bool(version) or has_jobs


def _is_dramatiq(redis: Redis, key: str) -> bool:
    return _types(redis, f"{key.rpartition(':')[0]}:__heartbeats__") == ["zset"]


def _keys_of_bull_client(name: str) -> list[str]:
    """A worker's connection is named after its prefix and queue, the latter plainly or in base64."""
    from qtop.sources.systems.bullmq.workers import queue_in_label  # It loads the whole source.

    label = name.partition(":w:")[0]
    return [f"{start}:id" for start in (label, queue_in_label(label)) if start and ":" in start]


def _before(ending: str) -> Callable[[str], str]:
    return lambda key: re.sub(ending, "", key, flags=re.S)


RECOGNISERS = (
    Recogniser(
        name="Celery",
        scheme="celery",
        patterns=("*_kombu.binding.*",),
        prefix_of=_before(r"_kombu\.binding\..*"),
        owns=lambda redis, key: _types(redis, key) == ["set"],
        usual_keys=("_kombu.binding.celery", "_kombu.binding.celery.pidbox"),
        usual_starts=("_kombu.binding.",),
    ),
    Recogniser(
        name="Sidekiq",
        scheme="sidekiq",
        patterns=("queues", "processes", "*:queues", "*:processes"),
        prefix_of=_before(r":?(queues|processes)$"),
        owns=_is_sidekiq,
        usual_keys=("queues", "processes"),
    ),
    Recogniser(
        name="BullMQ",
        scheme="bullmq",
        patterns=("*:meta", "*:id", "*:stalled-check"),
        prefix_of=_before(r"(?<=^bull):.*|:[^:]*:[^:]*$"),
        owns=_is_bull,
        usual_prefix="bull",
        usual_starts=("bull:", "{bull}:"),
        keys_of_client=_keys_of_bull_client,
    ),
    Recogniser(
        name="RQ",
        scheme="rq",
        patterns=("*:queues", "*:workers"),
        prefix_of=_before(r":\w+$"),
        owns=_is_rq,
        usual_prefix="rq",
        usual_keys=("rq:queues", "rq:workers"),
    ),
    Recogniser(
        name="Dramatiq",
        scheme="dramatiq",
        patterns=("*:__heartbeats__", "*:*.msgs"),
        prefix_of=_before(r":[^:]*$"),
        owns=_is_dramatiq,
        usual_prefix="dramatiq",
        usual_keys=("dramatiq:__heartbeats__",),
        usual_starts=("dramatiq:",),
    ),
)
