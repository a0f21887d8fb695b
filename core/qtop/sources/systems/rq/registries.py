"""The keys that hold job ids: a queue's list of waiting jobs, and its sorted set for each other state."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from qtop.model import Job, State
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.rq.jobs import read_jobs, started_job_ids
from qtop.sources.systems.rq.keys import Keys, Overview


class Registry(Struct, frozen=True):
    """In an "expiring" set the score is an expiry, and expired members stay until a worker cleans up."""

    state: State
    queue: str | None  # None if all queues share it.
    key: str
    form: Literal["list", "set", "expiring"] = "set"

    def size_commands(self, now: float) -> list[Command]:
        """Their replies add up to its size."""
        if self.form == "expiring":
            # A score below zero means for ever.
            return [("ZCOUNT", self.key, f"({now}", "+inf"), ("ZCOUNT", self.key, "-inf", "(0")]
        return [("LLEN" if self.form == "list" else "ZCARD", self.key)]

    def members(self, redis: Redis, start: int, count: int, now: float) -> list[str]:
        if self.form != "expiring":
            verb = "LRANGE" if self.form == "list" else "ZREVRANGE" if self.state == "cancelled" else "ZRANGE"
            return redis.run([(verb, self.key, start, start + count - 1)])[0] or []
        # By rank, because a range by score takes time in proportion to its offset.
        expiring, lasting = (size or 0 for size in redis.run(self.size_commands(now)))
        ranges: list[Command] = []
        if start < expiring:
            ranges.append(("ZREVRANGE", self.key, start, min(start + count, expiring) - 1))
        if lasting and start + count > expiring:
            ranges.append(
                ("ZRANGE", self.key, max(0, start - expiring), min(start + count - expiring, lasting) - 1)
            )
        return [member for members in redis.run(ranges) for member in members or ()]


class QueueRegistries(Struct, frozen=True):
    waiting: Registry  # The one that workers take from.
    intermediate: Registry  # Taken by a worker, and not yet started.
    ready: Registry  # Their dependencies have ended, and they are not yet in `waiting`.
    scheduled: Registry
    started: Registry  # Expired members are abandoned jobs, which stay listed.
    finished: Registry
    failed: Registry
    canceled: Registry

    @classmethod
    def of(cls, keys: Keys, queue: str) -> "QueueRegistries":
        return cls(
            waiting=Registry("pending", queue, keys.queue(queue), "list"),
            intermediate=Registry("pending", queue, f"{keys.queue(queue)}:intermediate", "list"),
            ready=Registry("pending", queue, keys.registry("ready", queue)),
            scheduled=Registry("scheduled", queue, keys.registry("scheduled", queue)),
            started=Registry("processing", queue, keys.registry("wip", queue)),
            finished=Registry("processed", queue, keys.registry("finished", queue), "expiring"),
            failed=Registry("dead", queue, keys.registry("failed", queue), "expiring"),
            canceled=Registry("cancelled", queue, keys.registry("canceled", queue)),
        )

    def all(self) -> list[Registry]:
        return [getattr(self, name) for name in self.__struct_fields__]


def shared_registries(keys: Keys, overview: Overview) -> list[Registry]:
    """Those of rate limits and of rq-scheduler. In each, the score is the time that a job is due."""
    limits = [Registry("pending", None, keys.rate_limited(limit)) for limit in overview.rate_limits]
    return limits + ([Registry("scheduled", None, keys.rq_scheduler)] if overview.uses_rq_scheduler else [])


def read_sizes(redis: Redis, registries: Sequence[Registry], now: float) -> dict[Registry, int]:
    replies = redis.run_groups({registry: registry.size_commands(now) for registry in registries})
    return {registry: sum(filter(None, parts)) for registry, parts in replies.items()}


def read_ranges(redis: Redis, keys: Keys, overview: Overview, queues: list[str]) -> list[JobRange]:
    registries = [registry for queue in queues for registry in QueueRegistries.of(keys, queue).all()]
    sizes = read_sizes(redis, registries + shared_registries(keys, overview), overview.now)
    return [job_range(redis, keys, registry, size, overview.now) for registry, size in sizes.items()]


def job_range(redis: Redis, keys: Keys, registry: Registry, size: int, now: float) -> JobRange:
    return JobRange(registry.state, registry.queue, size, partial(_read, redis, keys, registry, now))


def _read(
    redis: Redis, keys: Keys, registry: Registry, now: float, start: int, count: int
) -> list[Job | None]:
    ids = registry.members(redis, start, count, now)
    if registry.state == "processing":
        ids = started_job_ids(redis, keys, ids)
    # A job that rq-scheduler repeats keeps the status of its last run. One that was given up as abandoned
    # stays among the failed, though its work horse may go on to finish it.
    overrides = registry.key == keys.rq_scheduler or registry.state == "dead"
    return read_jobs(redis, keys, ids, now, registry.state if overrides else None)
