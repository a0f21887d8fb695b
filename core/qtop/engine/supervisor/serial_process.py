"""A worker that runs one job at a time, as its supervisor sees it."""

import signal
import time

from qtop.engine.ipc import Finished, FromWorker, JobEnded
from qtop.engine.shared_memory import POSITION, STOPPED, TIMED_OUT
from qtop.engine.supervisor.assignment import Assignment
from qtop.engine.supervisor.attempt import Attempt
from qtop.engine.supervisor.batch_sizing import BatchSizing
from qtop.engine.supervisor.duty import NEVER
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.reporting import StopReason
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores.records import Claim, Report

_MUST_EXIT = "Replacing worker %s: its job left something running, or changed the process for good."


class SerialProcess(WorkerProcess):
    _assignment: Assignment | None = None
    _attempt: Attempt | None = None
    _finished: Finished | None = None
    _stop_reason: StopReason | None = None

    @property
    def job_count(self) -> int:
        return int(self._assignment is not None)

    @property
    def tokens(self) -> set[int]:
        return {self._assignment.claim.token} if self._assignment else set()

    @property
    def attempts(self) -> list[Attempt]:
        if not (assignment := self._assignment) or not (job := assignment.running):
            return []
        if self._attempt is None:
            self._attempt = Attempt(job, assignment.options(job), assignment.claim.token)
        return [self._attempt]

    @property
    def kill_after(self) -> float:
        return self._assignment.kill_after if self._assignment else self._settings.engine.kill_after

    def take_reports(self, now: float, batch_sizing: BatchSizing) -> list[Report]:
        if not (assignment := self._assignment) or self.is_leaving:
            return []
        if finished := self._finished:
            # Its last job keeps its lock until the worker is gone. After a SIGTERM, its result depends
            # on who else got one.
            if finished.got_sigterm or finished.must_exit:
                if not finished.got_sigterm:
                    log.info(_MUST_EXIT, self.name)
                self.dismiss()
                return []
            self._assignment = self._attempt = self._finished = None
            self.keeps_failing |= finished.keeps_failing
            batch_sizing.learn(assignment.claim, finished)
            return [assignment.report_finished(finished)]
        if now < assignment.overdue_at:
            return []
        if assignment.running:
            self.stop_all_jobs("timeout")
        elif assignment.is_handed_back:
            self.terminate("it stopped answering")
        else:
            return [assignment.report_overrun(self._position())]
        return []

    def stop_job(self, attempt: Attempt, reason: StopReason) -> None:
        """That ends the worker too."""
        if attempt is self._attempt:
            self.stop_all_jobs(reason)

    def stop_all_jobs(self, reason: StopReason) -> None:
        if self._assignment and not self.is_leaving:
            self._stop_reason = reason
            self.terminate(None, TIMED_OUT if reason == "timeout" else STOPPED)

    def _last_reports(self) -> list[Report]:
        if not (assignment := self._assignment):
            return []
        reason, fault = self._stop_reason, self.loss or "it exited"
        if reason is None and self._is_shutting_down and self._was_signalled():
            reason = "host_shutdown"
        if self._finished:
            return [
                assignment.report_finished(
                    self._finished, reason or ("worker_lost" if self.fault else None), fault
                )
            ]
        position = int(self._shared.numbers[POSITION])
        if job := assignment.unanswered_job(position):
            unanswered = Attempt(job, assignment.options(job), assignment.claim.token)
            running_s = assignment.elapsed_s(self._exited_at)
            assignment.add(self._outcome_without_answer(unanswered, running_s, fault, with_stacks=True))
            reason = reason or "worker_lost"
        return [assignment.report_interrupted(position, reason, fault)]

    @property
    def _due_at(self) -> float:
        return self._assignment.overdue_at if self._assignment else NEVER

    def _start(self, claim: Claim, *, may_be_replaced: bool) -> None:
        self._shared.numbers[POSITION] = -1
        self._shared.clear(0)
        self._assignment = Assignment(self.id, claim, time.monotonic(), self._reporter)
        self.channel.send(self._assignment.batch(may_be_replaced=may_be_replaced))

    def _on_message(self, message: FromWorker) -> None:
        if isinstance(message, JobEnded) and self._assignment:
            self._assignment.add(message)
        elif isinstance(message, Finished):
            self._finished = message

    def _has_answered_for_all(self) -> bool:
        return bool(self._finished) or not self._assignment

    def _has(self, attempt: Attempt) -> bool:
        return attempt is self._attempt

    def _was_signalled(self) -> bool:
        if not self._assignment or self._stop_reason or self.fault:
            return False
        return self._finished.got_sigterm if self._finished else self._process.returncode == -signal.SIGTERM

    def _position(self) -> int:
        """Of the running job, with every message about earlier ones read."""
        position = int(self._shared.numbers[POSITION])
        self.receive()
        return position
