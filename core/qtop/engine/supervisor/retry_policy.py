"""Which state a job goes to when an attempt does not succeed. The store applies what is decided here."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from qtop.stores.records import AttemptResult, HeldJob, JobOptions, Report
from qtop.stores.states import RESERVED
from qtop.text import short_duration

_LONGEST_DOUBLING = 16
_LONGEST_BACKOFF_S = 86400
_MOST_GROWTH_STEPS = 150
_JITTER = 0.2
_GROUP_SIZES = (1, 4, 16, 64, 256, 1024, 4096)


def after_success(job_id: int, options: JobOptions, attempt: int) -> AttemptResult:
    return AttemptResult(job_id=job_id, state="processed", attempts=attempt, requests=options.on_success)


def dead(job_id: int, options: JobOptions, attempt: int, error: str) -> AttemptResult:
    return AttemptResult(
        job_id=job_id, state="dead", attempts=attempt, error=error, requests=options.on_failure
    )


def after_failure(job_id: int, options: JobOptions, attempt: int, error: str) -> AttemptResult:
    """It raised, exited non-zero or timed out: wait, then try again."""
    if attempt > options.retries:
        return dead(job_id, options, attempt, error)
    return AttemptResult(
        job_id=job_id, state="failed", attempts=attempt, error=error, retry_in_s=_delay_s(options, attempt)
    )


def _delay_s(options: JobOptions, attempt: int) -> float:
    longest_s = (
        max(options.retry_delay, _LONGEST_BACKOFF_S)
        if options.max_retry_delay is None
        else options.max_retry_delay
    )
    if options.backoff == 1:
        return min(options.retry_delay, longest_s)
    delay_s = min(options.retry_delay * options.backoff ** min(attempt - 1, _MOST_GROWTH_STEPS), longest_s)
    # So that jobs that failed together do not all come back together.
    return random.uniform(delay_s * (1 - _JITTER), min(delay_s * (1 + _JITTER), longest_s))


def after_retry_request(job_id: int, attempt: int, delay_s: float) -> AttemptResult:
    note = f"Asked to run again in {short_duration(delay_s)}"
    return AttemptResult(
        job_id=job_id, state="scheduled", attempts=attempt - 1, retry_in_s=delay_s, note=note
    )


def after_unclear_loss(
    job_id: int, options: JobOptions, attempt: int, reason: str, among: int
) -> AttemptResult:
    """Any of the jobs that were running may be the cause, so none loses an attempt.

    They run again in groups of a quarter the size. In the end the one to blame is alone, and is charged.
    """
    result = after_shutdown(job_id, options, attempt, f"trouble in its worker ({reason})")
    group = min(among, options.most_at_once or among)
    result.most_at_once = max(size for size in _GROUP_SIZES if size < max(2, group))
    return result


def after_worker_death(job_id: int, options: JobOptions, attempt: int, reason: str) -> AttemptResult:
    """The job may be what kills workers, so it lets others go first: for a second, then two, then four."""
    result = after_failure(job_id, options, attempt, f"Worker lost: {reason}")
    result.retry_in_s = min(result.retry_in_s, 2 ** min(attempt - 1, _LONGEST_DOUBLING))
    return result


def after_shutdown(job_id: int, options: JobOptions, attempt: int, reason: str) -> AttemptResult:
    """It was stopped for a reason that is no fault of its own."""
    if options.retries == 0:
        error = f"Stopped by {reason}, and retries=0 forbids a second run"
        return dead(job_id, options, attempt, error)
    return AttemptResult(
        job_id=job_id, state="pending", attempts=attempt - 1, note=f"Interrupted by {reason}"
    )


def abandoned(
    jobs: Sequence[HeldJob], reason: str, undelivered: Container[int] = (), *, is_crowded: bool = False
) -> list[Report]:
    """For jobs whose worker will never report. Claims with an `undelivered` token never reached it.

    `is_crowded` says that the worker may have had others besides these.
    """
    by_claim, running = defaultdict(list), Counter(job.worker for job in jobs if job.state != RESERVED)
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
            elif (among := running[worker] + is_crowded) > 1:
                report.results.append(after_unclear_loss(job.id, job.options, job.attempts, reason, among))
            else:
                # The attempt counts, since the job may be the cause, but it has waited long enough.
                result = after_failure(job.id, job.options, job.attempts, f"Worker lost: {reason}")
                result.state = "pending" if result.state == "failed" else result.state
                report.results.append(result)
        reports.append(report)
    return reports
