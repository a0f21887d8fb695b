"""The ages of jobs, and what they tell of their queue."""

from collections.abc import Iterable
from heapq import nlargest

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
        started = ended = None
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


def longest_wait(jobs: Iterable[Job | None]) -> float | None:
    """For how long the oldest of these waiting jobs has been due."""
    return max((job.age_s for job in jobs if job and job.age_s is not None and job.age_s >= 0), default=None)


def longest_running(timed: Iterable[tuple[Job, float | None]]) -> list[RunningJob] | None:
    """From each job and its timeout, those most overdue and those oldest. None if a start is unknown."""
    running = []
    for job, timeout_s in timed:
        if job.running_s is None:
            return None
        running.append(
            RunningJob(job.id, job.task, job.running_s, timeout_s / 2 if timeout_s else None, job.worker)
        )
    return nlargest(
        _NAMED_RUNNING,
        running,
        key=lambda job: (job.running_s > (job.warn_after_s or float("inf")), job.running_s),
    )
