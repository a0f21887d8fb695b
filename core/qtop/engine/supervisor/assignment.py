"""Follows one claim through its worker, and turns what happens into reports for the store."""

from collections import Counter

from qtop.engine.ipc import QUICK_S, Batch, Finished, JobEnded
from qtop.engine.supervisor.reporting import Ending, Reporter, StopReason, add_timing
from qtop.stores.records import Claim, ClaimedJob, JobOptions, Report

# No batched job starts later than this after its claim, so a pause or a cancel soon takes effect.
_BATCH_WINDOW_S = 0.05
_HAND_BACK_AFTER_S = _BATCH_WINDOW_S + 0.02
_ANSWER_LIMIT_S = 60


class Assignment:
    def __init__(self, worker_id: str, claim: Claim, now: float, reporter: Reporter) -> None:
        self.claim = claim
        self._worker_id, self._began, self._reporter = worker_id, now, reporter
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
                ending = Ending(stop_reason if job is ended_jobs[-1] else None, fault)
                self._reporter.add(
                    report, job, self.options(job), outcome, self.claim.waits_s[job.lane], ending
                )
        if report.quick_successes:
            self._add_quick_timings(report, ended_jobs)
        return report

    def _add_quick_timings(self, report: Report, ended: list[ClaimedJob]) -> None:
        if report.only_lane is not None:
            by_lane = {report.only_lane: len(report.quick_successes)}
        else:
            by_lane = Counter(job.lane for job in ended if job.id not in self._outcomes)
        for lane, jobs in by_lane.items():
            add_timing(report, self.claim.lanes[lane], jobs, self.claim.waits_s[lane], report.quick_s)
