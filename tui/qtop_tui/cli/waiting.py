"""qtop queue --wait: stays with jobs until they end, and says why when they do not start."""

import signal
import time
from contextlib import suppress
from types import FrameType

from qtop.errors import NotFound, QtopError
from qtop.model import Job, Output, Receipt
from qtop.monitor import Monitor
from qtop_tui import format as fmt
from qtop_tui.cli.following import Follower, Printer, note
from qtop_tui.cli.output import print_json

_INTERRUPTED = 130
_LAST_READ_S = 2
_EXPLAIN_EVERY_S = 10


class _TimeIsUp(BaseException):
    """No Exception, which a source would take for its own failure."""


def wait_for(monitor: Monitor, receipts: list[Receipt], timeout_s: float | None, *, as_json: bool) -> int:
    """Returns the exit status: that of the first job that did not succeed."""
    waits = [
        _Wait(monitor, each, prints=not as_json)
        for each in {each.id: each for each in receipts[::-1]}.values()
    ][::-1]
    ended: dict[int, Job] = {}
    for wait in waits:
        note(f"Id: TQ:TaskQueue:{wait.receipt.id}")
    try:
        if timeout_s is not None:
            # By a signal, since a read from a host that has hung may take a minute.
            signal.signal(signal.SIGALRM, _on_alarm)
            signal.setitimer(signal.ITIMER_REAL, max(timeout_s, 0.001))
        for wait in waits:
            ended[wait.receipt.id] = wait.until_ended()
    except (KeyboardInterrupt, _TimeIsUp) as stop:
        why = "Stopped waiting" if isinstance(stop, KeyboardInterrupt) else f"Gave up after {timeout_s:g}s"
        for job_id in [wait.receipt.id for wait in waits if wait.receipt.id not in ended]:
            note(f"{why}. Job {job_id} goes on. See: qtop output {job_id} --follow, or qtop cancel {job_id}")
        if as_json:
            _print_as_they_stand(monitor, receipts)
        return _INTERRUPTED if isinstance(stop, KeyboardInterrupt) else 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if as_json:
        print_json([ended[receipt.id] for receipt in receipts])
    return next((job.exit_code or 1 for job in ended.values() if job.state != "processed"), 0)


def _print_as_they_stand(monitor: Monitor, receipts: list[Receipt]) -> None:
    signal.signal(signal.SIGALRM, _on_alarm)
    signal.setitimer(signal.ITIMER_REAL, _LAST_READ_S)
    with suppress(_TimeIsUp, QtopError):
        print_json([monitor.job(str(receipt.id)) for receipt in receipts])


def _on_alarm(number: int, frame: FrameType | None) -> None:
    raise _TimeIsUp


class _Wait:
    def __init__(self, monitor: Monitor, receipt: Receipt, *, prints: bool) -> None:
        self.receipt = receipt
        self._monitor, self._id, self._prints = monitor, str(receipt.id), prints
        self._follower = Follower(monitor, self._id, patience_s=float("inf"))
        self._printer = Printer()
        self._told_failure = 0
        self._told_verdict = "paused" if receipt.paused else None if receipt.served else "no_workers"
        self._explain_at = time.monotonic() + _EXPLAIN_EVERY_S

    def until_ended(self) -> Job:
        try:
            self._follow()
            job = self._job()
        except NotFound:
            raise NotFound(
                f"Job {self._id} is gone: it was discarded, or its task's `keep` is too short."
            ) from None
        if job.state != "processed":
            note(f"Job {self._id} is {job.state}{f': {job.error}' if job.error else '.'}")
        return job

    def _follow(self) -> None:
        # A job that the request joined may have had attempts that are none of the requester's business.
        if self.receipt.merged:
            first = self._follower.patiently(lambda: self._monitor.output(self._id))
            earlier = 0 if first.is_running or first.is_final else first.attempt
        else:
            first, earlier = self._follower.read(0), 0
        try:
            for change in self._follower.changes(first):
                if change.attempt > earlier:
                    if self._prints:
                        self._printer.add(change)
                    self._tell_failure(change)
                if change.state == "pending" and time.monotonic() > self._explain_at:
                    self._explain_waiting()
        finally:
            self._printer.finish()

    def _tell_failure(self, change: Output) -> None:
        if change.state == "failed" and change.attempts == change.attempt > self._told_failure:
            self._told_failure = change.attempt
            self._printer.finish()
            if (job := self._job()).state == "failed":
                note(f"Attempt {change.attempt} failed: {job.error}. The next is at {fmt.clock(job.due_at)}.")

    def _explain_waiting(self) -> None:
        self._explain_at = time.monotonic() + _EXPLAIN_EVERY_S
        with suppress(QtopError):
            for queue in self._monitor.poll(is_brief=True).queues:
                if queue.name == self.receipt.queue and queue.verdict != self._told_verdict:
                    self._told_verdict = queue.verdict
                    note(f"Job {self._id} is waiting. {queue.name}: {queue.evidence}")

    def _job(self) -> Job:
        return self._follower.patiently(lambda: self._monitor.job(self._id))
