"""Running jobs: for how long, and whether a worker still holds their locks."""

import time
from collections.abc import Sequence

from msgspec import Struct

from qtop.model import RunningJob
from qtop.sources.support import parsing
from qtop.sources.support.job_times import warn_after_s
from qtop.sources.support.redis import Redis
from qtop.sources.systems.bullmq.jobs import JobHash, read_hashes
from qtop.sources.systems.bullmq.keys import Counts, Keys, is_marker

_OLDEST_READ = 200
# Bull and version 4 take a job with one command, and lock it with the next.
_TIME_TO_LOCK_S = 0.05


class Running(Struct):
    jobs: list[RunningJob] = []
    markers: int = 0
    unstarted: int = 0  # Taken, but with no lock and no start.


def read_running(redis: Redis, queues: Sequence[Counts], now: float) -> dict[str, Running]:
    """By queue."""
    found = {counts.keys.queue: Running() for counts in queues}
    active = _active_ids(redis, [counts.keys for counts in queues if counts.active])
    for keys, job_id in active:
        found[keys.queue].markers += is_marker(job_id)
    hashes = [each for each in read_hashes(redis, active) if each]
    unlocked = _unlocked(redis, hashes)
    orphans = {job.keys(job.id) for job in _still_unlocked(redis, unlocked)}
    moving = {job.keys(job.id) for job in unlocked} - orphans
    for job in hashes:
        key, running = job.keys(job.id), found[job.keys.queue]
        if key in moving:
            continue
        running_s = parsing.since(job.moment("processedOn"), now)
        if running_s is None:
            running.unstarted += 1
            continue
        timeout_ms = parsing.number(job.options.get("timeout"))  # Only Bull has one.
        limit_s = warn_after_s(timeout_ms and timeout_ms / 1000)
        public_id, worker = job.keys.public_id(job.id), job.fields.get("pb")
        running.jobs.append(RunningJob(public_id, job.task, running_s, limit_s, worker, key in orphans))
    return found


def _active_ids(redis: Redis, queues: Sequence[Keys]) -> list[tuple[Keys, str]]:
    replies = redis.run([("LRANGE", keys("active"), -_OLDEST_READ, -1) for keys in queues])
    return [(keys, job_id) for keys, ids in zip(queues, replies, strict=True) for job_id in ids or ()]


def _unlocked(redis: Redis, jobs: Sequence[JobHash]) -> list[JobHash]:
    locks = redis.run([("EXISTS", job.keys(f"{job.id}:lock")) for job in jobs])
    return [job for job, lock in zip(jobs, locks, strict=True) if not lock]


def _still_unlocked(redis: Redis, jobs: Sequence[JobHash]) -> list[JobHash]:
    """Without those that had only just been taken, or had just ended."""
    if not (jobs := _still_active(redis, jobs)):
        return []
    time.sleep(_TIME_TO_LOCK_S)
    jobs = _still_active(redis, _unlocked(redis, jobs))
    again = read_hashes(redis, [(job.keys, job.id) for job in jobs])
    return [job for job, later in zip(jobs, again, strict=True) if job == later]


def _still_active(redis: Redis, jobs: Sequence[JobHash]) -> list[JobHash]:
    active = set(_active_ids(redis, list({job.keys for job in jobs})))
    return [job for job in jobs if (job.keys, job.id) in active]
