"""The ages of jobs, and what they tell of their queue."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from heapq import nlargest
from math import inf

from qtop.model import Job, RunningJob
from qtop.sources.support import parsing

_NAMED_RUNNING = 5


def dated(
    job: Job,
    now: float,
    *,
    created: float | None = None,
    due: float | None = None,
    started: float | None = None,
    ended: float | None = None,
) -> Job:
    """Fill in a job's times and ages. Those left over from an earlier attempt are dropped."""
    if job.state in ("scheduled", "pending", "failed"):
        started, ended = None, ended if job.state == "failed" else None
        job.age_s = None if due is None else round(now - due, 3)
    elif job.state == "processing":
        ended = None
        job.age_s = job.running_s = parsing.since(started, now)
    else:
        job.age_s = parsing.since(ended, now)
        job.running_s = None if ended is None else parsing.since(started, ended)
    job.created_at, job.due_at, job.started_at, job.ended_at = map(
        parsing.iso, (created, due, started, ended)
    )
    return job


def failed_ago_s(job: Job) -> float | None:
    """The age of a job that awaits a retry counts from when that is due, not from its failure."""
    if job.state != "failed" or job.age_s is None or not (job.due_at and job.ended_at):
        return job.age_s
    backoff = datetime.fromisoformat(job.due_at) - datetime.fromisoformat(job.ended_at)
    return max(0, round(job.age_s + backoff.total_seconds(), 3))


def longest_wait(jobs: Iterable[Job | None]) -> float | None:
    """For how long the oldest of these waiting jobs has been due."""
    return max((job.age_s for job in jobs if job and job.age_s is not None and job.age_s >= 0), default=None)


def running_job(job: Job, timeout_s: float | None) -> RunningJob | None:
    """None if its start is unknown."""
    if job.running_s is None:
        return None
    return RunningJob(job.id, job.task, job.running_s, warn_after_s(timeout_s), job.worker)


def warn_after_s(timeout_s: float | None) -> float | None:
    return timeout_s / 2 if timeout_s else None


def longest_running(jobs: Sequence[RunningJob | None]) -> list[RunningJob] | None:
    """The few that could be stuck: orphaned, overdue or oldest. None if one's start is unknown."""
    known = [job for job in jobs if job]
    named = nlargest(
        _NAMED_RUNNING,
        known,
        key=lambda job: (bool(job.orphaned), job.running_s > (job.warn_after_s or inf), job.running_s),
    )
    # A job with no timeout is judged by a setting, so older jobs with long timeouts must not hide it.
    unlimited = nlargest(1, (job for job in known if not job.warn_after_s), key=lambda job: job.running_s)
    return named + [job for job in unlimited if job not in named] if len(known) == len(jobs) else None
