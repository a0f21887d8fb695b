"""Follows one claim through its worker, and turns what happens into reports for the store."""

import shlex
from typing import Literal

from qtop.engine import policy
from qtop.engine.link import QUICK_S, Batch, Done
from qtop.masking import MaskedCall
from qtop.stores.records import Claim, Ending, Note, Options, Report, call_in
from qtop.text import cut

# No batched job starts later than this after its claim, so a pause or a cancel soon takes effect.
BATCH_WINDOW_S = 0.05
_HAND_BACK_AFTER_S = BATCH_WINDOW_S + 0.02
_ANSWER_LIMIT_S = 60

StopReason = Literal["timeout", "shutdown", "disowned", "lost"]


class Assignment:
    def __init__(self, worker: str, actor: str, claim: Claim, now: float) -> None:
        self.claim = claim
        self.results: dict[int, Done] = {}
        self.stop_reason: StopReason | None = None
        self.failures: list[str] = []  # Lines for the log.
        # The one job that the store shows as processing. A batch has none until it overruns.
        self.running: int | None = None if claim.is_batch else 0
        self._worker, self._actor, self._began = worker, actor, now
        self._unreported = range(len(claim.jobs))

    def batch(self) -> Batch:
        tasks = {lane: options.task for lane, options in self.claim.lanes.items()}
        jobs, start_by = self.claim.jobs, self._began + BATCH_WINDOW_S if self.claim.is_batch else None
        return Batch([job[4] for job in jobs], [job[2] for job in jobs], tasks, start_by)

    @property
    def is_emptied(self) -> bool:
        """Whether all of the batch went back, because the worker never began it."""
        return not self._unreported

    @property
    def due_at(self) -> float:
        """When the batch has overrun, or the running job has timed out."""
        if self.running is None:
            return self._began + (_ANSWER_LIMIT_S if self.is_emptied else _HAND_BACK_AFTER_S)
        return self._began + self.options(self.running).timeout

    def options(self, position: int) -> Options:
        return self.claim.lanes[self.claim.jobs[position][2]]

    def overrun(self, current: int) -> Report:
        """Gives back all of the batch but the job that holds it up."""
        report = self._report(current, QUICK_S / 2)
        if current in self._unreported:
            self.running, report.running = current, report.unstarted.pop(0)
        self._unreported = range(current, current + 1) if report.running else range(0)
        return report

    def finished(self, jobs_run: int, elapsed_s: float) -> Report:
        quick_s = elapsed_s - sum(done.running_s for done in self.results.values())
        return self._report(jobs_run, min(QUICK_S / 2, quick_s / max(1, jobs_run - len(self.results))))

    def interrupted(self, current: int, now: float, reason: str) -> Report:
        """The worker is gone, for this reason. Only the job that it was running bears the blame."""
        if current not in self._unreported:
            return self._report(current, QUICK_S / 2)
        if current not in self.results:
            self.results[current] = Done(current, now - self._began, reason)
            self.stop_reason = self.stop_reason or "lost"
        return self._report(current + 1, QUICK_S / 2)

    def _report(self, ended: int, quick_s: float) -> Report:
        jobs, first, last = self.claim.jobs, self._unreported.start, self._unreported.stop
        ended = min(max(ended, first), last)
        if self.running is not None and self.running < ended:
            self.results.setdefault(self.running, Done(self.running, quick_s))
        report = Report(worker=self._worker, token=self.claim.token, quick_s=quick_s)
        report.only_lane = next(iter(self.claim.lanes)) if len(self.claim.lanes) == 1 else None
        report.quick = [job[1] for job in jobs[first:ended]]
        report.unstarted = [job[1] for job in jobs[ended:last]]
        for position, done in self.results.items():
            if first <= position < ended:
                ending = self._ending(done, is_last=position == ended - 1)
                report.endings.append(ending)
                is_command = self.options(position).kind == "command"
                line = self._describe(position, ending) if is_command or ending.error else ""
                if is_command:
                    report.notes.append(Note(self._actor, "run", line))
                if ending.error:
                    self.failures.append(line)
        if report.endings:
            reported = {ending.job_id for ending in report.endings}
            report.quick = [job_id for job_id in report.quick if job_id not in reported]
        return report

    def _ending(self, done: Done, *, is_last: bool) -> Ending:
        _, job_id, _, earlier_attempts, _ = self.claim.jobs[done.position]
        options, attempt = self.options(done.position), earlier_attempts + 1
        reason = self.stop_reason if is_last else None
        if done.error is None:
            ending = Ending(job_id=job_id, state="processed", attempts=attempt)
        elif reason == "timeout":
            ending = policy.after_failure(job_id, options, attempt, f"Timed out after {options.timeout:g}s")
        elif reason == "shutdown":
            ending = policy.after_shutdown(job_id, options, attempt)
        elif reason == "disowned":  # Cancelled, or given to another worker: the store will ignore this.
            ending = Ending(job_id=job_id, state="pending", attempts=attempt)
        elif reason == "lost":
            ending = policy.after_loss(job_id, options, attempt, done.error)
        else:
            ending = policy.after_failure(job_id, options, attempt, done.error)
        ending.running_s, ending.output = done.running_s, done.output or None
        return ending

    def _describe(self, position: int, ending: Ending) -> str:
        """One line for a log, with no secrets."""
        _, job_id, _, _, payload = self.claim.jobs[position]
        options = self.options(position)
        call = MaskedCall(*call_in(payload), options.params)
        words = [options.task, *map(str, call.args)] if options.kind == "command" else [options.task]
        because = f": {cut(call.mask(ending.error), 300)}" if ending.error else ""
        outcome = "stopped" if ending.state == "pending" else ending.state
        return (
            f"job {job_id} ({cut(shlex.join(words), 300)}) {outcome} after {ending.running_s:.1f}s{because}"
        )
