"""RQ's started jobs, with those that their worker has abandoned."""

from collections.abc import Sequence

from msgspec import Struct

from qtop.model import RunningJob
from qtop.sources.support import parsing
from qtop.sources.support.job_times import longest_running, warn_after_s
from qtop.sources.support.redis import Redis
from qtop.sources.systems.rq.descriptions import task_in
from qtop.sources.systems.rq.jobs import started_job_ids
from qtop.sources.systems.rq.keys import Keys

_FIELDS = ("status", "started_at", "timeout", "worker_name", "description")
# A worker runs one job, so the running jobs are few. Abandoned ones pile up where no worker cleans up.
_MOST_RUNNING = 20_000
_NAMED_ABANDONED = 20


class Started(Struct):
    abandoned: int = 0
    jobs: list[RunningJob] = []
    longest: list[RunningJob] | None = []


def read_started(redis: Redis, keys: Keys, queues: Sequence[str], now: float) -> dict[str, Started]:
    """A member's score is when its worker's heartbeat for it runs out."""
    replies = redis.run_groups(
        {
            queue: [
                ("ZCOUNT", key, 0, now),
                ("ZRANGEBYSCORE", key, 0, now, "LIMIT", 0, _NAMED_ABANDONED),
                ("ZRANGEBYSCORE", key, f"({now}", "+inf", "LIMIT", 0, _MOST_RUNNING),
            ]
            for queue in queues
            for key in [keys.registry("wip", queue)]
        }
    )
    members = {queue: [*(expired or ()), *(live or ())] for queue, (_, expired, live) in replies.items()}
    jobs = _running_jobs(redis, keys, [member for group in members.values() for member in group], now)
    started = {}
    for queue, (abandoned, expired, _) in replies.items():
        for job in filter(None, map(jobs.get, expired or ())):
            job.orphaned = True
        own = [jobs[member] for member in members[queue] if member in jobs]
        started[queue] = Started(abandoned or 0, [job for job in own if job], longest_running(own))
    return started


def _running_jobs(redis: Redis, keys: Keys, members: list[str], now: float) -> dict[str, RunningJob | None]:
    """By member. None where the start is unknown."""
    ids = started_job_ids(redis, keys, members)
    rows = redis.run([("HMGET", keys.job(job_id), *_FIELDS) for job_id in ids])
    jobs: dict[str, RunningJob | None] = {}
    for member, job_id, row in zip(members, ids, rows, strict=True):
        status, started_at, timeout, worker, description = row or [None] * len(_FIELDS)
        if status != "started":
            continue
        running_s, limit_s = (
            parsing.since(parsing.iso_moment(started_at), now),
            warn_after_s(parsing.number(timeout)),
        )
        jobs[member] = (
            None
            if running_s is None
            else RunningJob(job_id, task_in(description or "?"), running_s, limit_s, worker or None)
        )
    return jobs
