"""Follows one claim through its worker, and turns what happens into reports for the store."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Literal

from qtop.engine.ipc import QUICK_S, Batch, Finished, JobEnded
from qtop.engine.supervisor import retry_policy
from qtop.engine.supervisor.logs import log
from qtop.model import Level
from qtop.stores.records import AttemptResult, Claim, ClaimedJob, JobOptions, LogEntry, Report, Timing
from qtop.text import cut, short_duration

# No batched job starts later than this after its claim, so a pause or a cancel soon takes effect.
_BATCH_WINDOW_S = 0.05
_HAND_BACK_AFTER_S = _BATCH_WINDOW_S + 0.02
_ANSWER_LIMIT_S = 60

StopReason = Literal[
    "timeout",
    "shutdown",
    "host_shutdown",  # Every process was sent SIGTERM at once, so even an exit status of 0 proves nothing.
    "cut_off",  # From the store, for so long that another host may soon take the job.
    "revoked",  # It was cancelled, or given to another worker.
    "worker_lost",
]
_BLAMELESS: dict[StopReason | None, str] = {
    "shutdown": "a shutdown",
    "host_shutdown": "a shutdown",
    "cut_off": "a long loss of the store",
}
_LEVELS: dict[str, Level] = {"failed": "warning", "dead": "critical"}


class Assignment:
    def __init__(
        self, worker_id: str, worker_name: str, claim: Claim, now: float, on_failure: Callable[[str], None]
    ) -> None:
        self.claim = claim
        self._worker_id, self._worker_name, self._began = worker_id, worker_name, now
        self._on_failure = on_failure
        self._outcomes: dict[int, JobEnded] = {}  # By job id.
        self._unreported = range(len(claim.jobs))  # Positions in the claim.
        # The one job that the store shows as processing. A batch has none until it overruns.
        self._running = None if claim.is_batch else claim.jobs[0]

    @property
    def running(self) -> ClaimedJob | None:
        return self._running

    @property
    def is_handed_back(self) -> bool:
        """Whether all of the batch went back, because the worker never began it."""
        return not self._unreported

    @property
    def overdue_at(self) -> float:
        """When the batch has overrun, or the running job has timed out."""
        if self._running is None:
            return self._began + (_ANSWER_LIMIT_S if self.is_handed_back else _HAND_BACK_AFTER_S)
        return self._began + self.options(self._running).timeout

    @property
    def kill_after(self) -> float:
        return max(options.kill_after for options in self.claim.lanes.values())

    def options(self, job: ClaimedJob) -> JobOptions:
        return self.claim.lanes[job.lane]

    def batch(self, *, may_be_replaced: bool) -> Batch:
        start_by = self._began + _BATCH_WINDOW_S if self.claim.is_batch else None
        return Batch(self.claim.jobs, self.claim.lanes, start_by, may_be_replaced)

    def add(self, outcome: JobEnded) -> None:
        self._outcomes[outcome.job_id] = outcome

    def unanswered_job(self, position: int) -> ClaimedJob | None:
        """The job at that position, unless it has an outcome or has been reported."""
        job = self.claim.jobs[position] if position in self._unreported else None
        return job if job and job.id not in self._outcomes else None

    def elapsed_s(self, now: float) -> float:
        return now - self._began

    def report_overrun(self, position: int) -> Report:
        """Gives back all of the batch but the job that holds it up."""
        report = self._report(position, QUICK_S / 2)
        if position in self._unreported:
            self._running, report.running = self.claim.jobs[position], report.unstarted.pop(0)
        self._unreported = range(position, position + 1) if report.running else range(0)
        return report

    def report_finished(
        self, finished: Finished, stop_reason: StopReason | None = None, fault: str = ""
    ) -> Report:
        quick_s = finished.elapsed_s - sum(outcome.running_s for outcome in self._outcomes.values())
        mean_s = quick_s / max(1, finished.jobs_run - len(self._outcomes))
        return self._report(finished.jobs_run, min(QUICK_S / 2, mean_s), stop_reason, fault)

    def report_interrupted(self, position: int, stop_reason: StopReason | None, fault: str) -> Report:
        """The worker died at that position. Only the job that it was running is to blame."""
        if position in self._unreported:
            return self._report(position + 1, QUICK_S / 2, stop_reason, fault)
        return self._report(position, QUICK_S / 2)

    def _report(
        self, ended: int, quick_s: float, stop_reason: StopReason | None = None, fault: str = ""
    ) -> Report:
        """For the unreported jobs, of which those before the position `ended` have ended."""
        first, last = self._unreported.start, self._unreported.stop
        ended = min(max(ended, first), last)
        ended_jobs = self.claim.jobs[first:ended]
        if self._running and ended_jobs:  # It is processing, so it cannot be recorded as a quick success.
            self._outcomes.setdefault(self._running.id, JobEnded(self._running.id, quick_s))
        report = Report(worker=self._worker_id, token=self.claim.token, quick_s=quick_s)
        report.only_lane = next(iter(self.claim.lanes)) if len(self.claim.lanes) == 1 else None
        report.quick_successes = [job.id for job in ended_jobs]
        if self._outcomes:
            report.quick_successes = [each for each in report.quick_successes if each not in self._outcomes]
        report.unstarted = [job.id for job in self.claim.jobs[ended:last]]
        for job in ended_jobs if self._outcomes else ():
            if outcome := self._outcomes.get(job.id):
                result = self._result(job, outcome, stop_reason if job is ended_jobs[-1] else None, fault)
                report.results.append(result)
                self._log(job, outcome, result, report)
        self._add_timings(report, ended_jobs)
        return report

    def _add_timings(self, report: Report, ended: list[ClaimedJob]) -> None:
        def add(lane: int, attempts: int, running_s: float, *, succeeded: bool) -> None:
            options, wait_s = self.claim.lanes[lane], self.claim.waits_s[lane]
            report.timings.append(
                Timing(options, attempts, wait_s, running_s, succeeded, ended_at=time.monotonic())
            )

        if report.quick_successes and report.only_lane is not None:
            add(report.only_lane, len(report.quick_successes), report.quick_s, succeeded=True)
        elif report.quick_successes:
            for lane, jobs in Counter(job.lane for job in ended if job.id not in self._outcomes).items():
                add(lane, jobs, report.quick_s, succeeded=True)
        lanes = {job.id: job.lane for job in ended} if report.results else {}
        for result in report.results:
            if result.state != "pending":
                add(lanes[result.job_id], 1, result.running_s or 0, succeeded=result.state == "processed")

    def _result(
        self, job: ClaimedJob, outcome: JobEnded, reason: StopReason | None, fault: str
    ) -> AttemptResult:
        options, attempt = self.options(job), job.attempts + 1
        if reason in _BLAMELESS and (
            outcome.error or (reason == "host_shutdown" and options.kind == "command")
        ):
            result = retry_policy.after_shutdown(job.id, options, attempt, _BLAMELESS[reason])
        elif outcome.error is None:
            result = retry_policy.after_success(job.id, options, attempt)
        elif reason == "timeout":
            result = retry_policy.after_failure(
                job.id, options, attempt, f"Timed out after {options.timeout:g}s"
            )
        elif reason == "revoked":  # The store takes only its output.
            result = AttemptResult(job_id=job.id, state="pending", attempts=attempt)
        elif reason == "worker_lost":
            result = retry_policy.after_worker_death(job.id, options, attempt, fault)
        else:
            result = retry_policy.after_failure(job.id, options, attempt, outcome.error)
            result.cause = outcome.cause
        result.running_s, result.exit_code, result.output = (
            outcome.running_s,
            outcome.exit_code,
            outcome.output,
        )
        return result

    def _log(self, job: ClaimedJob, outcome: JobEnded, result: AttemptResult, report: Report) -> None:
        options = self.options(job)
        if options.kind != "command" and not result.error:
            return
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
