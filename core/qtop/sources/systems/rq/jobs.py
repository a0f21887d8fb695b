"""RQ's jobs, from the fields of their hashes that are plain text. Nothing is ever unpickled."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_times import dated
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.support.tracebacks import decompressed, exception_in
from qtop.sources.systems.rq.descriptions import parse_call
from qtop.sources.systems.rq.keys import Keys

_FIELDS = (
    "status",
    "origin",
    "description",
    "worker_name",
    "created_at",
    "enqueued_at",
    "started_at",
    "ended_at",
)
_STATES: dict[str | None, State] = {
    None: "scheduled",  # Older releases of rq-scheduler set no status.
    "started": "processing",
    "finished": "processed",
    "failed": "dead",  # RQ says so only once the retries are spent.
    "stopped": "dead",
    "canceled": "cancelled",
    "scheduled": "scheduled",
    "deferred": "scheduled",
}


def read_jobs(
    redis: Redis, keys: Keys, ids: Sequence[str], now: float, state: State | None = None
) -> list[Job | None]:
    """None where a job is gone. `state` overrides the status in each job's hash."""
    rows = redis.run([("HMGET", keys.job(job_id), *_FIELDS) for job_id in ids])
    jobs = [_job(job_id, row, now, state) for job_id, row in zip(ids, rows, strict=True)]
    _add_errors(redis, keys, [job for job in jobs if job and job.state == "dead"])
    _add_due_times(redis, keys, [job for job in jobs if job and job.state == "scheduled"], now)
    return jobs


def started_job_ids(redis: Redis, keys: Keys, members: list[str]) -> list[str]:
    """RQ 2 and later list a started job as "job:execution". RQ 1 lists its id, which may hold colons."""
    doubtful = {member: keys.job(member) for member in members if ":" in member}
    whole = set()
    if doubtful and redis.run([("EXISTS", *doubtful.values())])[0]:
        exist = redis.run([("EXISTS", key) for key in doubtful.values()])
        whole = set(compress(doubtful, exist))
    return [member if member in whole else member.rsplit(":", 1)[0] for member in members]


def _job(job_id: str, row: list[str | None] | None, now: float, state: State | None) -> Job | None:
    if not row or not any(row):
        return None
    status, origin, description, worker, *times = row
    created, enqueued, started, ended = map(parsing.iso_moment, times)
    call = parse_call(description or "?")
    job = Job(
        id=job_id,
        task=call.task,
        args=call.args,
        kwargs=call.kwargs,
        queue=origin or "?",
        state=state or _STATES.get(status, "pending"),
        worker=worker or None,
    )
    return dated(job, now, created=created, due=enqueued or created, started=started, ended=ended)


def _add_errors(redis: Redis, keys: Keys, jobs: list[Job]) -> None:
    results = redis.run([("XREVRANGE", keys.results(str(job.id)), "+", "-", "COUNT", 1) for job in jobs])
    for job, entries in zip(jobs, results, strict=True):
        fields = dict(pairs(entries[0][1])) if entries else {}
        with suppress(ValueError):
            job.output = _unpacked(base64.b64decode(fields.get("exc_string", "")))
    # Up to 1.11 RQ keeps no results, and the traceback is in the hash.
    older = [job for job in jobs if job.output is None]
    packed = redis.run([("HGET", keys.job(str(job.id)), "exc_info") for job in older], as_bytes=True)
    for job, traceback in zip(older, packed, strict=True):
        job.output = _unpacked(traceback or b"")
    for job in jobs:
        job.error = job.output and exception_in(job.output)


def _add_due_times(redis: Redis, keys: Keys, jobs: list[Job], now: float) -> None:
    own = redis.run([("ZSCORE", keys.registry("scheduled", job.queue), job.id) for job in jobs])
    scores = dict(zip((job.id for job in jobs), own, strict=True))
    others = [job_id for job_id, score in scores.items() if score is None]
    scores.update(
        zip(others, redis.run([("ZSCORE", keys.rq_scheduler, each) for each in others]), strict=True)
    )
    for job in jobs:
        dated(job, now, created=parsing.iso_moment(job.created_at), due=parsing.moment(scores[job.id]))


def _unpacked(packed: bytes) -> str | None:
    return decompressed(packed).decode(errors="replace") or None
