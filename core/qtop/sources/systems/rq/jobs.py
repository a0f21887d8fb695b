"""RQ's jobs, from the fields of their hashes that are plain text. Nothing is ever unpickled."""

import base64
import re
import zlib
from collections.abc import Sequence

from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_times import dated
from qtop.sources.systems.rq.connection import Redis
from qtop.sources.systems.rq.descriptions import call_in, with_whole_secrets
from qtop.sources.systems.rq.keys import Keys, epoch

_FIELDS = (
    "status",
    "origin",
    "description",
    "worker_name",
    "timeout",
    "created_at",
    "enqueued_at",
    "started_at",
    "ended_at",
)
_STATES: dict[str, State] = {
    "started": "processing",
    "finished": "processed",
    "failed": "dead",  # RQ says so only once the retries are spent.
    "stopped": "dead",
    "canceled": "cancelled",
    "scheduled": "scheduled",
    "deferred": "scheduled",
}
_LONGEST_TRACEBACK = 2**20


def read_timed_jobs(
    redis: Redis, keys: Keys, ids: Sequence[str], now: float
) -> list[tuple[Job, float | None] | None]:
    """Each job with its timeout, but without its error or schedule. None where it is gone."""
    rows = redis.ask([("HMGET", keys.job(job_id), *_FIELDS) for job_id in ids])
    return [_timed_job(job_id, row, now) for job_id, row in zip(ids, rows, strict=True)]


def read_jobs(redis: Redis, keys: Keys, ids: Sequence[str], now: float) -> list[Job | None]:
    jobs = [timed and timed[0] for timed in read_timed_jobs(redis, keys, ids, now)]
    dead = [job for job in jobs if job and job.state == "dead"]
    results = redis.ask([("XREVRANGE", keys.results(str(job.id)), "+", "-", "COUNT", 1) for job in dead])
    for job, entries in zip(dead, results, strict=True):
        job.output = _traceback(entries)
        job.error = job.output and _exception_in(job.output)
        job.kwargs = with_whole_secrets(job.kwargs, job.output or "")
    scheduled = [job for job in jobs if job and job.state == "scheduled"]
    scores = redis.ask([("ZSCORE", keys.registry("scheduled", job.queue), job.id) for job in scheduled])
    for job, score in zip(scheduled, scores, strict=True):
        dated(job, now, created=epoch(job.created_at), due=parsing.moment(score))
    return jobs


def _timed_job(job_id: str, row: list[str | None] | None, now: float) -> tuple[Job, float | None] | None:
    if not row or not any(row):
        return None
    status, origin, description, worker, timeout, *times = row
    created, enqueued, started, ended = map(epoch, times)
    task, args, kwargs = call_in(description or "?")
    state = _STATES.get(status or "", "pending")
    job = Job(id=job_id, task=task, args=args, kwargs=kwargs, queue=origin or "?", state=state)
    job.worker = worker or None
    dated(job, now, created=created, due=enqueued or created, started=started, ended=ended)
    return job, parsing.number(timeout)


def _traceback(entries: list[tuple[str, list[str]]] | None) -> str | None:
    fields = entries[0][1] if entries else []
    packed = dict(zip(fields[::2], fields[1::2], strict=True)).get("exc_string", "")
    try:
        unpacked = zlib.decompressobj().decompress(base64.b64decode(packed), _LONGEST_TRACEBACK)
    except (ValueError, zlib.error):
        return None
    return unpacked.decode(errors="replace") or None


def _exception_in(traceback: str) -> str:
    """What follows the last frame: the exception and its message."""
    _, has_frames, tail = traceback.rpartition('\n  File "')
    unindented = re.search(r"\n(?=\S)", tail) if has_frames else None
    return (tail[unindented.end() :] if unindented else traceback).strip()
