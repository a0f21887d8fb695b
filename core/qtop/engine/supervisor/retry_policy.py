"""Which state a job goes to when an attempt does not succeed. The store applies what is decided here."""

from collections import defaultdict
from collections.abc import Container, Iterable

from qtop.stores.records import AttemptResult, HeldJob, JobOptions, Report
from qtop.stores.states import RESERVED

_LONGEST_DOUBLING = 16


def after_success(job_id: int, options: JobOptions, attempt: int) -> AttemptResult:
    return AttemptResult(job_id=job_id, state="processed", attempts=attempt, requests=options.on_success)


def _dead(job_id: int, options: JobOptions, attempt: int, error: str) -> AttemptResult:
    return AttemptResult(
        job_id=job_id, state="dead", attempts=attempt, error=error, requests=options.on_failure
    )


def after_failure(job_id: int, options: JobOptions, attempt: int, error: str) -> AttemptResult:
    """It raised, exited non-zero or timed out: wait, then try again."""
    if attempt > options.retries:
        return _dead(job_id, options, attempt, error)
    return AttemptResult(
        job_id=job_id, state="failed", attempts=attempt, error=error, retry_in_s=options.retry_delay
    )


def after_worker_death(job_id: int, options: JobOptions, attempt: int, reason: str) -> AttemptResult:
    """The job may be what kills workers, so it lets others go first: for a second, then two, then four."""
    result = after_failure(job_id, options, attempt, f"Worker lost: {reason}")
    result.retry_in_s = min(result.retry_in_s, 2 ** min(attempt - 1, _LONGEST_DOUBLING))
    return result


def after_shutdown(job_id: int, options: JobOptions, attempt: int, reason: str) -> AttemptResult:
    """It was stopped for a reason that is no fault of its own."""
    if options.retries == 0:
        error = f"Stopped by {reason}, and retries=0 forbids a second run"
        return _dead(job_id, options, attempt, error)
    return AttemptResult(job_id=job_id, state="pending", attempts=attempt - 1)


def abandoned(jobs: Iterable[HeldJob], reason: str, undelivered: Container[int] = ()) -> list[Report]:
    """For jobs whose worker will never report. Claims with an `undelivered` token never reached it."""
    by_claim = defaultdict(list)
    for job in jobs:
        by_claim[job.worker, job.token].append(job)
    reports = []
    for (worker, token), held in by_claim.items():
        report = Report(worker=worker, token=token)
        for job in held:
            if token in undelivered:
                report.unstarted.append(job.id)
            elif job.state == RESERVED:
                report.maybe_started.append(job.id)
            else:
                # The attempt counts, since the job may be the cause, but it has waited long enough.
                result = after_failure(job.id, job.options, job.attempts, f"Worker lost: {reason}")
                result.state = "pending" if result.state == "failed" else result.state
                report.results.append(result)
        reports.append(report)
    return reports
