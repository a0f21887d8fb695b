"""Where a job goes when an attempt does not succeed. Every store applies what is decided here."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from qtop.stores.records import Ending, Held, Options, Report

KEEP_EVENTS_S = 7 * 86400


def after_failure(job_id: int, options: Options, attempt: int, error: str) -> Ending:
    """It raised, exited non-zero or timed out: wait, then try again."""
    if attempt > options.retries:
        return Ending(job_id=job_id, state="dead", attempts=attempt, error=error)
    return Ending(
        job_id=job_id, state="failed", attempts=attempt, error=error, retry_in_s=options.retry_delay
    )


def after_loss(job_id: int, options: Options, attempt: int, reason: str) -> Ending:
    """Its worker went. The attempt counts, since the job may be why, but there is nothing to wait for."""
    state: Literal["dead", "pending"] = "dead" if attempt > options.retries else "pending"
    return Ending(job_id=job_id, state=state, attempts=attempt, error=f"Worker lost: {reason}")


def after_shutdown(job_id: int, options: Options, attempt: int) -> Ending:
    """Its supervisor was told to stop, which is no fault of the job's."""
    if options.retries == 0:
        error = "Stopped by a shutdown, and retries=0 forbids a second run"
        return Ending(job_id=job_id, state="dead", attempts=attempt, error=error)
    return Ending(job_id=job_id, state="pending", attempts=attempt - 1)


def abandoned(jobs: Iterable[Held], reason: str, undelivered: set[int]) -> list[Report]:
    """For jobs whose worker will never report. Claims with an `undelivered` token never reached it."""
    by_claim = defaultdict(list)
    for job in jobs:
        by_claim[job.worker, job.token].append(job)
    reports = []
    for (worker, token), held in by_claim.items():
        report = Report(worker=worker, token=token)
        for job in held:
            if token in undelivered:
                report.unstarted.append(job.job_id)
            elif job.phase == "reserved":
                report.suspects.append(job.job_id)
            else:
                report.endings.append(after_loss(job.job_id, job.options, job.attempts, reason))
        reports.append(report)
    return reports
