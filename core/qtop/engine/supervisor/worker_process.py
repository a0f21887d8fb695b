"""One worker, as its supervisor sees it: from its start until nothing that it started is left."""

import os
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from qtop.engine.ipc import EnvFileRead, FromWorker, JobEnded, Loaded, LoadFailed, Setup
from qtop.engine.outcomes import JobRecorder, SecretsByTask, exit_reason
from qtop.engine.processes import CHECK_EVERY_S, SIGTERM_SPREAD_S, WORKER_VARIABLE, Termination
from qtop.engine.shared_memory import STOP, STOPPED, SharedMemory, new_shared_file
from qtop.engine.supervisor.attempt import Attempt
from qtop.engine.supervisor.batch_sizing import BatchSizing
from qtop.engine.supervisor.channel import Channel
from qtop.engine.supervisor.duty import NEVER
from qtop.engine.supervisor.live_output import LiveOutput
from qtop.engine.supervisor.logs import log, open_log
from qtop.engine.supervisor.releases import Releases
from qtop.engine.supervisor.reporting import Reporter, StopReason
from qtop.stores.records import Claim, KnownTasks, Report, implementations

_LOADING_LIMIT_S = 300
_EXIT_LIMIT_S = 5
_WILL_NOT_END = "Worker %s cannot end the process groups %s. Its job keeps any lock until they have gone."
_WITHHELD = ("QTOP_TOKEN", "QTOP_TARGET")


class WorkerProcess(ABC):
    """Others read its attributes, but only its own methods change them."""

    def __init__(
        self,
        name: str,
        setup: Setup,
        releases: Releases,
        log_file: str | None,
        lifetime: float,
        on_failure: Callable[[str], None],
    ) -> None:
        self.concurrency = setup.settings.engine.concurrency
        suffix = os.urandom(3).hex()
        environment = {key: value for key, value in os.environ.items() if key not in _WITHHELD}
        if "QTOP_TARGET" in os.environ:  # An app may read it as it loads.
            environment["QTOP_TARGET"] = setup.target.address_without_password
        with ExitStack() as temporary, ExitStack() as on_error:
            own_end, their_end = socket.socketpair()
            on_error.enter_context(own_end)
            temporary.enter_context(their_end)
            temporary.callback(os.close, memory := new_shared_file(self.concurrency))
            self._shared = SharedMemory(memory, self.concurrency)
            output = temporary.enter_context(os.fdopen(open_log(log_file), "wb")) if log_file else None
            inherited = their_end.fileno(), memory
            self._process = subprocess.Popen(
                [releases.python(), "-P", "-m", "qtop.engine.worker.main", *map(str, inherited), name],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=inherited,
                cwd=releases.folder,
                env=environment | releases.environment() | {WORKER_VARIABLE: suffix},
                start_new_session=True,
            )
            on_error.pop_all()
        self.name, self.pid, self.started_at = name, self._process.pid, time.monotonic()
        self.id = f"{os.uname().nodename}:{self.pid}:{suffix}"
        self.channel = Channel(own_end)
        self.loaded: Loaded | None = None
        self.tasks: KnownTasks = {}
        self.fault: str | None = None  # Why it could not load, or why it was ended.
        self.frozen_at: float | None = None
        self.is_leaving = False  # It was dismissed, is being ended or has exited.
        self.is_draining = False  # It finishes its jobs, and takes no more.
        self.keeps_failing = False  # The process may be the cause.
        self._reporter = Reporter(name, on_failure)
        self._settings, self._lifetime = setup.settings, lifetime
        self._secrets = SecretsByTask({}, {})
        self._retire_at = NEVER  # Its lifetime starts once it has loaded, however long that takes.
        self._has_been_offered_work = False
        self._end_at = self.started_at + _LOADING_LIMIT_S
        self._termination: Termination | None = None
        self._exited_at = NEVER
        self._was_expected = self._is_shutting_down = False
        self.will_not_end = False  # Some process has outlived SIGKILL.
        self.channel.send(setup)

    @property
    @abstractmethod
    def job_count(self) -> int:
        """A batch counts as one."""

    @property
    @abstractmethod
    def tokens(self) -> set[int]:
        """Of the claims that it has."""

    @property
    @abstractmethod
    def attempts(self) -> list[Attempt]: ...

    @property
    @abstractmethod
    def kill_after(self) -> float: ...

    @abstractmethod
    def take_reports(self, now: float, batch_sizing: BatchSizing) -> list[Report]:
        """Of what has ended since the last call. It also enforces the jobs' time limits."""

    @abstractmethod
    def stop_job(self, attempt: Attempt, reason: StopReason) -> None:
        """With every process that it started."""

    @abstractmethod
    def stop_all_jobs(self, reason: StopReason) -> None: ...

    @abstractmethod
    def _last_reports(self) -> list[Report]: ...

    @property
    @abstractmethod
    def _due_at(self) -> float:
        """When `take_reports` next has a limit to enforce."""

    @abstractmethod
    def _start(self, claim: Claim, *, may_be_replaced: bool) -> None: ...

    @abstractmethod
    def _on_message(self, message: FromWorker) -> None: ...

    @abstractmethod
    def _has_answered_for_all(self) -> bool: ...

    @abstractmethod
    def _has(self, attempt: Attempt) -> bool: ...

    @abstractmethod
    def _was_signalled(self) -> bool:
        """Whether someone else sent it SIGTERM while it had a job."""

    @property
    def limited_lanes(self) -> Mapping[int, int]:
        """How many jobs it has of each lane with `most_at_once`."""
        return {}

    @property
    def takes_work(self) -> bool:
        return self.loaded is not None and self.channel.is_open and not (self.is_leaving or self.is_draining)

    @property
    def loss(self) -> str | None:
        """Once it has exited: why, unless it was asked to."""
        return self.fault or (None if self._was_expected else exit_reason(self._process.returncode))

    @property
    def next_step_at(self) -> float:
        if self._termination:
            return max(self._termination.check_at, time.monotonic() + CHECK_EVERY_S)
        return self._end_at if self.is_leaving else min(self._end_at, self._due_at)

    def assign(self, claim: Claim | None, *, may_be_replaced: bool) -> None:
        """With None, the store had nothing for it."""
        self._has_been_offered_work = True
        if claim:
            self._start(claim, may_be_replaced=may_be_replaced)

    def receive(self) -> None:
        for message in self.channel.exchange():
            if isinstance(message, Loaded):
                self._on_loaded(message)
            elif isinstance(message, EnvFileRead):
                self._secrets.set_env_file(message.task, message.variables)
            elif isinstance(message, LoadFailed):
                self.fault = message.reason
            else:
                self._on_message(message)
        if not self.channel.is_open:
            self._end_at = min(self._end_at, time.monotonic() + _EXIT_LIMIT_S)

    def end_if_overdue(self, now: float) -> None:
        if now >= self._end_at:
            self.terminate(self._overdue_fault())

    def retire(self, at: float) -> None:
        """Between jobs, from that time on."""
        self._retire_at = min(self._retire_at, at)

    def should_retire(self, now: float) -> bool:
        # However short its life, it gets a turn.
        return now >= self._retire_at and self._has_been_offered_work

    def on_shutdown(self) -> None:
        self._is_shutting_down = True

    def drain(self) -> None:
        self.is_draining = True

    def dismiss(self) -> None:
        """Let it exit in its own way."""
        self.is_leaving = self._was_expected = True
        self._end_at = time.monotonic() + (_EXIT_LIMIT_S if self.loaded and not self.frozen_at else 0)
        self.channel.finish_sending()

    def terminate(self, fault: str | None, stop: int = STOPPED) -> None:
        if self._termination is None:
            self.fault = self.fault or fault
            self._was_expected = True
            self._begin_termination(stop)

    def on_frozen(self, since: float | None) -> None:
        self.frozen_at = since

    def on_exit(self, code: int) -> None:
        self._process.returncode, self._exited_at, self.frozen_at = code, time.monotonic(), None
        self.receive()
        self._was_expected |= code == 0 and self.loaded is not None and self._has_answered_for_all()
        if self._termination is None:
            self._begin_termination(STOPPED)

    def is_gone(self, now: float) -> bool:
        """Whether it and all that it started have ended. Until then its job keeps its lock."""
        if self._termination is None:
            return False
        if not self._termination.is_complete() or self._exited_at > now:
            if self._termination.is_overdue and not self.will_not_end:
                self.will_not_end = True
                log.error(_WILL_NOT_END, self.name, sorted(self._termination.remaining()))
            return False
        return (
            self._is_shutting_down or not self._was_signalled() or now >= self._exited_at + SIGTERM_SPREAD_S
        )

    def last_reports(self) -> list[Report]:
        """Once it is gone."""
        self.channel.close()
        return self._last_reports()

    def live_output(self, attempt: Attempt) -> LiveOutput | None:
        """Of a job that it still has, once that has printed or reported something."""
        if not (self._shared.is_used(attempt.slot) and self._has(attempt)):
            return None
        if attempt.live_output is None:
            if attempt.options.kind == "command":
                self.receive()  # The secrets of its env_file.
            attempt.live_output = LiveOutput(
                self._shared.slot(attempt.slot), self._recorder(attempt), attempt.token
            )
        return attempt.live_output

    def _outcome_without_answer(
        self, attempt: Attempt, running_s: float, fault: str, *, with_stacks: bool
    ) -> JobEnded:
        slot = self._shared.slot(attempt.slot)
        if with_stacks and attempt.options.kind == "python":
            slot.add_lines(self._shared.stacks())
        return self._recorder(attempt).outcome(running_s, fault, slot)

    def _on_loaded(self, loaded: Loaded) -> None:
        self.loaded, self.tasks = loaded, implementations(loaded.tasks)
        variables = (os.fsdecode(each).partition("=") for each in loaded.environment)
        self._secrets = SecretsByTask(self._settings.tasks, {name: value for name, _, value in variables})
        self.retire(time.monotonic() + self._lifetime)
        if not self.is_leaving:
            self._end_at = NEVER

    def _begin_termination(self, stop: int) -> None:
        self.is_leaving, self._end_at = True, NEVER
        self._shared.numbers[STOP] = stop
        self._termination = Termination(self.pid, self.kill_after)

    def _overdue_fault(self) -> str | None:
        if self.is_leaving or (self.loaded and not self.job_count):
            return None  # It is only slow to exit.
        return (
            "it stopped answering"
            if self.loaded
            else f"The app did not finish loading in {_LOADING_LIMIT_S}s."
        )

    def _recorder(self, attempt: Attempt) -> JobRecorder:
        return JobRecorder(attempt.job, attempt.options, self._secrets)
