"""Works out which queue system is in a Redis database, and under what prefix."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from qtop.config import Settings
from qtop.errors import Unavailable
from qtop.model import Capabilities, Snapshot
from qtop.sources import registry
from qtop.sources.base import Source
from qtop.sources.support.detection import several_found
from qtop.sources.support.redis import IS_CLUSTER, Redis
from qtop.sources.support.redis_health import server_info
from qtop.sources.support.redis_keys import scan_pages
from qtop.targets import Target

_ALWAYS_SCANNED_KEYS = 100_000
_SCAN_LIMIT_S = 5
_MOST_PREFIXES = 200  # Of one system: a cache may have millions of keys that end alike.
_MOST_KEYS_TRIED = 5


class _System(NamedTuple):
    name: str
    scheme: str
    usual_prefix: str
    usual_keys: tuple[str, ...]
    endings: tuple[str, ...]  # Of the keys that may be its own.
    prefix_of: Callable[[str], str]
    owns: Callable[[Redis, str], bool]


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


def _before(ending: str) -> Callable[[str], str]:
    return lambda key: re.sub(ending, "", key, flags=re.S)


_SYSTEMS = (
    _System(
        "Celery",
        "celery",
        "",
        ("_kombu.binding.celery", "_kombu.binding.celery.pidbox"),
        (),
        _before(r"_kombu\.binding\..*"),
        lambda redis, key: _types(redis, key) == ["set"],
    ),
    _System(
        "Sidekiq",
        "sidekiq",
        "",
        ("queues", "processes"),
        (":queues", ":processes"),
        _before(r":?(queues|processes)$"),
        _is_sidekiq,
    ),
    _System(
        "BullMQ",
        "bullmq",
        "bull",
        (),
        (":meta", ":id", ":stalled-check"),
        _before(r"(?<=^bull):.*|:[^:]*:[^:]*$"),
        _is_bull,
    ),
    _System(
        "RQ", "rq", "rq", ("rq:queues", "rq:workers"), (":queues", ":workers"), _before(r":\w+$"), _is_rq
    ),
    _System(
        "Dramatiq",
        "dramatiq",
        "dramatiq",
        ("dramatiq:__heartbeats__",),
        (":__heartbeats__",),
        _before(r":\w+$"),
        lambda redis, key: _types(redis, key) == ["zset"],
    ),
)
_CELERY = _SYSTEMS[0]
_ENDINGS = tuple(ending for system in _SYSTEMS for ending in system.endings)


class AnyRedis(Source):
    name = "Redis"

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings
        self._redis = Redis(target, prefix="", backend="")
        self._found: Source | None = None

    def detect(self) -> bool:
        addresses = [self._address(system, prefix) for system, prefix in self._installations()]
        if addresses[1:]:
            raise several_found(self._target, addresses)
        for address in addresses:
            explicit = replace(self._target, kind=address.partition("+")[0], address=address)
            self._found = registry.open_source(explicit, self._settings)
            self._redis.close()
        return bool(addresses)

    def absence(self) -> str:
        info = server_info(self._redis)
        if info.get("cluster_enabled") == "1":
            return f"It {IS_CLUSTER}"
        others = [name[2:] for name in info if re.fullmatch(r"db\d+", name) and name != f"db{self._redis.db}"]
        if others:
            return f"Check the database number: there are keys in {', '.join(others)}."
        return "Check the port and the database number, or start a worker."

    def identify(self) -> Source:
        return self._found or self

    def poll(self) -> Snapshot:
        raise Unavailable("The system has yet to be detected.")

    def capabilities(self) -> Capabilities:
        return Capabilities()

    def close(self) -> None:
        self._redis.close()

    def _installations(self) -> list[tuple[_System, str]]:
        """A large database is scanned only if nothing is under its usual prefix."""
        redis, wanted = self._redis, self._redis.options["prefix"].removesuffix(":")
        redis.run([("TIME",)])  # So that a refusal, which the rest would pass over, names its cause.
        found = dict.fromkeys(self._confirmed({each: list(each.usual_keys) for each in _SYSTEMS}))
        [size] = redis.run([("DBSIZE",)], tolerant=True)
        if wanted or not found or (size or 0) <= _ALWAYS_SCANNED_KEYS:
            found |= dict.fromkeys(self._confirmed(self._likely_keys()))
        return [(system, prefix) for system, prefix in found if wanted in ("", prefix.removesuffix(":"))]

    def _likely_keys(self) -> dict[_System, list[str]]:
        keys, give_up_at = [], time.monotonic() + _SCAN_LIMIT_S
        for _, page in scan_pages(self._redis, "*"):
            keys += [key for key in page if key.endswith(_ENDINGS) or "_kombu.binding." in key]
            if time.monotonic() > give_up_at:
                break
        likely = {system: [key for key in keys if key.endswith(system.endings)] for system in _SYSTEMS}
        return likely | {_CELERY: [key for key in keys if "_kombu.binding." in key]}

    def _confirmed(self, likely: dict[_System, list[str]]) -> Iterator[tuple[_System, str]]:
        for system, keys in likely.items():
            by_prefix = defaultdict(list)
            for key in keys:
                by_prefix[system.prefix_of(key)].append(key)
            for prefix in sorted(by_prefix, key=lambda each: (each != system.usual_prefix, len(each)))[
                :_MOST_PREFIXES
            ]:
                if any(system.owns(self._redis, key) for key in by_prefix[prefix][:_MOST_KEYS_TRIED]):
                    yield system, prefix

    def _address(self, system: _System, prefix: str) -> str:
        address, hash_sign, master = self._target.address.partition("#")
        if prefix != system.usual_prefix and not self._redis.options["prefix"]:
            address += f"{'&' if '?' in address else '?'}prefix={quote(prefix, safe=':{}')}"
        return f"{system.scheme}+{address}{hash_sign}{master}"


def open_source(target: Target, settings: Settings) -> AnyRedis:
    return AnyRedis(target, settings)
