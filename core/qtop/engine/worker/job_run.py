"""One attempt at a job, within its worker. A quick and silent job never needs one."""

from functools import cached_property

from qtop.engine.current import CurrentJob, Fail, Retry, StopCause, request_in
from qtop.engine.ipc import JobEnded
from qtop.engine.outcomes import JobRecorder, SecretsByTask
from qtop.engine.shared_memory import STOP, STOPPED, TIMED_OUT, SharedMemory, Slot
from qtop.engine.worker.errors import describe, log_failure
from qtop.engine.worker.streams import JobStreams
from qtop.stores.records import ClaimedJob, JobOptions

_STOP_CAUSES: dict[int, StopCause] = {TIMED_OUT: "timeout", STOPPED: "other"}


class JobRun:
    has_ended = False

    def __init__(
        self,
        job: ClaimedJob,
        options: JobOptions,
        slot_number: int,
        shared: SharedMemory,
        secrets: SecretsByTask,
    ) -> None:
        self.job, self.options, self.slot_number = job, options, slot_number
        self._shared, self._secrets = shared, secrets

    @cached_property
    def current_job(self) -> CurrentJob:
        options = self.options
        return CurrentJob(
            self.job.id,
            options.task,
            options.queue,
            self.job.attempts + 1,
            self._set_progress,
            lambda: self.stop_cause,
        )

    @cached_property
    def streams(self) -> JobStreams:
        streams = JobStreams(None if self.has_ended else self._slot, lambda text: self._recorder.masked(text))
        if self.has_ended:
            streams.children.end()
        return streams

    @property
    def stop_cause(self) -> StopCause | None:
        return _STOP_CAUSES.get(self._shared.numbers[STOP])

    @property
    def has_streams(self) -> bool:
        return "streams" in self.__dict__

    def without_secret_arguments(self, text: str) -> str:
        return self._recorder.masked(text) if self._recorder.has_secret_arguments else text

    def end_quietly(self) -> bool:
        """False if it has printed or reported anything, and so needs an `outcome`."""
        if self.has_streams:
            self.streams.children.end()
        if "_slot" in self.__dict__ and self._shared.is_used(self.slot_number):
            return False
        self._end()
        return True

    def outcome(self, running_s: float, error: BaseException | None, *, logs_failure: bool) -> JobEnded:
        self.streams.children.end()
        request = request_in(error)
        if error is None or isinstance(request, Retry):
            outcome = self._recorder.outcome(running_s, None, self._slot)
            if isinstance(request, Retry):
                outcome.retry_in_s = self.options.retry_delay if request.after is None else request.after
        else:
            described = describe(error)
            self._slot.add_lines(described.traceback)
            outcome = self._recorder.outcome(running_s, described.error, self._slot)
            outcome.is_final = isinstance(request, Fail)
            if logs_failure and self.options.kind == "python":
                self._end()
                with self.streams.dropping_if_stalled():
                    shown = self._recorder.logged_traceback(described.traceback)
                    log_failure(f"job {self.job.id} ({self.options.task}) failed", error, shown)
        self._end()
        return outcome

    def detach_from_slot(self) -> None:
        """In a forked child, which shares the memory and the pipes but not their locks."""
        self.has_ended = True
        self.__dict__.pop("streams", None)

    def _end(self) -> None:
        self.has_ended = True
        if self.has_streams:
            self.streams.end()

    def _set_progress(self, done: float, total: float | None, message: str) -> None:
        if not self.has_ended:
            self._slot.set_progress(done, total, message)

    @cached_property
    def _slot(self) -> Slot:
        return self._shared.slot(self.slot_number)

    @cached_property
    def _recorder(self) -> JobRecorder:
        return JobRecorder(self.job, self.options, self._secrets)
