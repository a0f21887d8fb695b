"""Turns how an attempt ended into its part of a report: the job's next state, its timing and its log line."""

import time
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from qtop.engine.ipc import JobEnded
from qtop.engine.supervisor import retry_policy
from qtop.engine.supervisor.logs import log
from qtop.model import Level
from qtop.stores.records import AttemptResult, ClaimedJob, JobOptions, LogEntry, Report, Timing
from qtop.text import cut, short_duration

StopReason = Literal[
    "timeout",
    "shutdown",
    "host_shutdown",  # Every process was sent SIGTERM at once, so even an exit status of 0 proves nothing.
    "cut_off",  # From the store, for so long that another host may soon take the job.
    "revoked",  # It was cancelled, or given to another worker.
    "worker_lost",
    "neighbour",  # Another job would not stop, and the worker went with it.
    "unclear",  # Its worker was lost or held up, and any of its jobs may be why.
]
_BLAMELESS: dict[StopReason | None, str] = {
    "shutdown": "a shutdown",
    "host_shutdown": "a shutdown",
    "neighbour": "another job, which would not stop",
    "cut_off": "a long loss of the store",
}
_LEVELS: dict[str, Level] = {"failed": "warning", "dead": "critical"}


class Ending(Struct):
    """What ended an attempt, if that was not its own code."""

    reason: StopReason | None = None
    fault: str = ""  # The worker's.
    among: int = 1  # How many jobs the worker had.


class Reporter:
    def __init__(self, worker_name: str, on_failure: Callable[[str], None]) -> None:
        self._worker_name, self._on_failure = worker_name, on_failure

    def add(
        self,
        report: Report,
        job: ClaimedJob,
        options: JobOptions,
        outcome: JobEnded,
        wait_s: float,
        ending: Ending,
    ) -> None:
        result = _next_state(job, options, outcome, ending)
        result.running_s, result.exit_code = outcome.running_s, outcome.exit_code
        result.output, result.progress = outcome.output, outcome.progress
        report.results.append(result)
        if result.state not in ("pending", "scheduled"):
            add_timing(report, options, 1, wait_s, outcome.running_s, succeeded=result.state == "processed")
        if options.kind == "command" or result.error:
            self._log(job, options, outcome, result, report)

    def _log(
        self, job: ClaimedJob, options: JobOptions, outcome: JobEnded, result: AttemptResult, report: Report
    ) -> None:
        error = outcome.logged_error if result.error == outcome.error else result.error
        state = "stopped" if result.state == "pending" else result.state
        took = short_duration(outcome.running_s)
        line = f"job {job.id} ({outcome.logged_call or options.task}) {state} after {took}"
        line += f": {error}" if error else ""
        if outcome.ended_leftovers:
            line += f"; ended what it left running: {cut(', '.join(outcome.ended_leftovers), 200)}"
            log.warning("%s", line)
        if options.kind == "command":
            report.log.append(
                LogEntry(self._worker_name, "run", line, _LEVELS.get(result.state, "info"), job.id)
            )
        if result.error:
            self._on_failure(line)


def add_timing(
    report: Report,
    options: JobOptions,
    attempts: int,
    wait_s: float,
    running_s: float,
    *,
    succeeded: bool = True,
) -> None:
    report.timings.append(Timing(options, attempts, wait_s, running_s, succeeded, ended_at=time.monotonic()))


def _next_state(job: ClaimedJob, options: JobOptions, outcome: JobEnded, ending: Ending) -> AttemptResult:
    reason, attempt = ending.reason, job.attempts + 1
    if reason in _BLAMELESS and (outcome.error or (reason == "host_shutdown" and options.kind == "command")):
        return retry_policy.after_shutdown(job.id, options, attempt, _BLAMELESS[reason])
    if outcome.retry_in_s is not None:
        return retry_policy.after_retry_request(job.id, attempt, outcome.retry_in_s)
    if outcome.error is None:
        result = retry_policy.after_success(job.id, options, attempt)
        result.result = outcome.result
        return result
    if reason == "timeout":
        return retry_policy.after_failure(job.id, options, attempt, f"Timed out after {options.timeout:g}s")
    if reason == "revoked":  # The store takes only its output.
        return AttemptResult(job_id=job.id, state="pending", attempts=attempt)
    if reason == "worker_lost":
        return retry_policy.after_worker_death(job.id, options, attempt, ending.fault)
    if reason == "unclear":
        return retry_policy.after_unclear_loss(job.id, options, attempt, ending.fault, ending.among)
    result = (retry_policy.dead if outcome.is_final else retry_policy.after_failure)(
        job.id, options, attempt, outcome.error
    )
    result.cause = outcome.cause
    return result
