"""What both kinds of worker do: load their tasks, and give what is printed to the job that printed it."""

import faulthandler
import os
import signal
from abc import ABC, abstractmethod
from types import FrameType

from qtop.engine.current import CurrentJob, Lookup
from qtop.engine.ipc import EnvFileRead, LoadFailed, Setup
from qtop.engine.outcomes import SecretsByTask
from qtop.engine.shared_memory import STOP, STOPPED, SharedMemory
from qtop.engine.worker.app_import import load_failure
from qtop.engine.worker.channel import Channel
from qtop.engine.worker.child_output import ChildOutput, capture_child_output
from qtop.engine.worker.failure_streaks import FailureStreaks
from qtop.engine.worker.job_run import JobRun
from qtop.engine.worker.loading import Tasks
from qtop.engine.worker.origins import origins, track_threads
from qtop.engine.worker.process_state import ProcessState
from qtop.engine.worker.streams import JobStreams, replace_standard_streams
from qtop.masking import mask_text


class Worker(ABC):
    def __init__(self, channel: Channel, shared_file: int, setup: Setup) -> None:
        self._channel, self._shared_file, self._setup = channel, shared_file, setup
        self._shared = SharedMemory(shared_file, setup.settings.engine.concurrency)
        self._supervisor_pid = os.getppid()
        self._own_streams = JobStreams(None, mask_text)
        self._is_fork = self._got_sigterm = False
        self._streaks = FailureStreaks()

    @abstractmethod
    def _work(self) -> None:
        """Until it is dismissed, or must exit."""

    @abstractmethod
    def _current_run(self) -> JobRun | None:
        """The job of the code that asks."""

    @abstractmethod
    def _on_sigterm(self, frame: FrameType | None, *, is_first: bool) -> None: ...

    def serve(self) -> None:
        replace_standard_streams(self._current_streams, self._without_earlier_secrets)
        try:
            if self._load():
                self._work()
        finally:
            if not self._is_fork:
                # The app's threads may keep this process from exiting. The supervisor then ends it.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                self._channel.finish_sending()

    def _load(self) -> bool:
        setup = self._setup
        try:
            self._tasks = Tasks(setup, self._shared, lambda: self._got_sigterm, self._on_env_file)
        except (Exception, SystemExit) as error:
            self._channel.send(LoadFailed(load_failure(setup, error)))
            return False
        signal.signal(signal.SIGTERM, self._handle_sigterm)
        # These work even where no Python code can run, as in a crash or a hang in C.
        faulthandler.enable(self._shared_file)
        self._write_stacks_at_sigterm()
        os.register_at_fork(after_in_child=self._after_fork)
        self._secrets = SecretsByTask(setup.settings.tasks, os.environ)
        if setup.settings.engine.app:  # Only now, when the app has set up its logging.
            from qtop.engine.worker.log_records import capture_log_records

            capture_log_records(self._current_streams, self._without_earlier_secrets)
            track_threads(self._current_run)
            capture_child_output(self._current_children)
        Lookup.in_worker = self._current_job
        self._process = ProcessState()
        self._channel.send(self._tasks.loaded)
        return True

    def _current_job(self) -> CurrentJob | None:
        run = self._current_run()
        return run.current_job if run else None

    def _current_streams(self) -> JobStreams:
        run = self._current_run()
        return run.streams if run else self._own_streams

    def _without_earlier_secrets(self, data: bytes) -> bytes:
        """Readers mask a job's output by that job's arguments, so another job's must go before it is kept."""
        for origin in origins():
            if origin and not ((run := self._current_run()) and run.job is origin.job):
                text = origin.without_secret_arguments(data.decode(errors="surrogateescape"))
                data = text.encode(errors="surrogateescape")
        return data

    def _current_children(self) -> ChildOutput | None:
        return None if self._is_fork else self._current_streams().children

    def _on_env_file(self, variables: dict[str, str]) -> None:
        run = self._current_run()
        assert run
        self._secrets.set_env_file(run.options.task, variables)
        # An inherited value that is not UTF-8 may have been expanded into one.
        sendable = {name: each.encode(errors="replace").decode() for name, each in variables.items()}
        self._channel.send(EnvFileRead(run.options.task, sendable))

    def _write_stacks_at_sigterm(self) -> None:
        faulthandler.unregister(signal.SIGTERM)  # A job's `signal.signal` removes it without its knowing.
        faulthandler.register(signal.SIGTERM, self._shared_file, chain=True)

    def _after_fork(self) -> None:
        """A job's own child must end with its code, and never go on as a second worker."""
        self._is_fork = True
        if run := self._current_run():
            run.detach_from_slot()
        faulthandler.disable()
        faulthandler.unregister(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _handle_sigterm(self, number: int, frame: FrameType | None) -> None:
        is_first, self._got_sigterm = not self._got_sigterm, True
        if os.getppid() != self._supervisor_pid:  # The supervisor has died, and this is from its watchdog.
            self._shared.numbers[STOP] = STOPPED
        self._on_sigterm(frame, is_first=is_first)
