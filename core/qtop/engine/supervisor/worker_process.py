"""One worker, as its supervisor sees it: from its start until nothing that it started is left."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack

from qtop.engine.ipc import EnvFileRead, Finished, JobEnded, Loaded, LoadFailed, Setup
from qtop.engine.outcomes import JobRecorder, SecretsByTask, exit_reason
from qtop.engine.processes import CHECK_EVERY_S, SIGTERM_SPREAD_S, WORKER_VARIABLE, Termination
from qtop.engine.shared_memory import (
    POSITION,
    PRINTED,
    SAVED,
    STOP,
    STOPPED,
    TIMED_OUT,
    SharedMemory,
    new_shared_file,
)
from qtop.engine.supervisor.assignment import Assignment, StopReason
from qtop.engine.supervisor.channel import Channel
from qtop.engine.supervisor.duty import NEVER
from qtop.engine.supervisor.live_output import LiveOutput
from qtop.engine.supervisor.logs import log, open_log
from qtop.engine.supervisor.releases import Releases
from qtop.stores.records import Claim, ClaimedJob, KnownTasks, Report, implementations

_LOADING_LIMIT_S = 300
_EXIT_LIMIT_S = 5
_WILL_NOT_END = "Worker %s cannot end the process groups %s. Its job keeps any lock until they have gone."
_MUST_EXIT = "Replacing worker %s: its job left something running, or changed the process for good."
_WITHHELD = ("QTOP_TOKEN", "QTOP_TARGET")


class WorkerProcess:
    """Others read its attributes, but only its own methods change them."""

    def __init__(
        self, name: str, setup: Setup, releases: Releases, log_file: str | None, lifetime: float
    ) -> None:
        suffix = os.urandom(3).hex()
        environment = {key: value for key, value in os.environ.items() if key not in _WITHHELD}
        if "QTOP_TARGET" in os.environ:  # An app may read it as it loads.
            environment["QTOP_TARGET"] = setup.target.address_without_password
        with ExitStack() as temporary, ExitStack() as on_error:
            own_end, their_end = socket.socketpair()
            on_error.enter_context(own_end)
            temporary.enter_context(their_end)
            temporary.callback(os.close, memory := new_shared_file())
            self._shared = SharedMemory(memory)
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
        self.assignment: Assignment | None = None
        self.fault: str | None = None  # Why it could not load, or why it was ended.
        self.frozen_at: float | None = None
        self.is_leaving = False  # It was dismissed, is being ended or has exited.
        self._settings, self._lifetime = setup.settings, lifetime
        self._secrets = SecretsByTask({}, {})
        self._retire_at = NEVER  # Its lifetime starts once it has loaded, however long that takes.
        self._has_been_offered_work = False
        self._finished: Finished | None = None
        self._stop_reason: StopReason | None = None
        self._end_at = self.started_at + _LOADING_LIMIT_S
        self._termination: Termination | None = None
        self._exited_at = NEVER
        self._was_expected = False
        self.will_not_end = False  # Some process has outlived SIGKILL.
        self._live_output: LiveOutput | None = None
        self.channel.send(setup)

    @property
    def takes_work(self) -> bool:
        return self.loaded is not None and self.channel.is_open and not self.is_leaving

    @property
    def is_idle(self) -> bool:
        return self.takes_work and not self.assignment and not self.frozen_at

    @property
    def running_jobs(self) -> list[ClaimedJob]:
        """Those that the store shows as processing."""
        return [self.assignment.running] if self.assignment and self.assignment.running else []

    @property
    def kill_after(self) -> float:
        return self.assignment.kill_after if self.assignment else self._settings.engine.kill_after

    @property
    def loss(self) -> str | None:
        """Once it has exited: why, unless it was asked to."""
        return self.fault or (None if self._was_expected else exit_reason(self._process.returncode))

    @property
    def next_step_at(self) -> float:
        if self._termination:
            return max(self._termination.check_at, time.monotonic() + CHECK_EVERY_S)
        return min(
            self._end_at, self.assignment.overdue_at if self.assignment and not self.is_leaving else NEVER
        )

    def assign(
        self, claim: Claim | None, on_failure: Callable[[str], None], *, may_be_replaced: bool
    ) -> None:
        """With None, the store had nothing for it."""
        self._has_been_offered_work = True
        if claim:
            self._shared.numbers[POSITION], self._shared.numbers[SAVED] = -1, 0
            self._finished = self._live_output = None
            self.assignment = Assignment(self.id, self.name, claim, time.monotonic(), on_failure)
            self.channel.send(self.assignment.batch(may_be_replaced=may_be_replaced))

    def receive(self) -> None:
        for message in self.channel.exchange():
            if isinstance(message, JobEnded) and self.assignment:
                self.assignment.add(message)
            elif isinstance(message, Finished):
                self._finished = message
            elif isinstance(message, Loaded):
                self._on_loaded(message)
            elif isinstance(message, EnvFileRead):
                self._secrets.set_env_file(message.task, message.variables)
            elif isinstance(message, LoadFailed):
                self.fault = message.reason
        if not self.channel.is_open:
            self._end_at = min(self._end_at, time.monotonic() + _EXIT_LIMIT_S)

    def take_finished(self) -> Finished | None:
        """Its answer to the batch, unless that must wait until the worker is gone."""
        finished = self._finished
        if finished is None or self.is_leaving:
            return None
        # Its last job keeps its lock until then. After a SIGTERM, its result depends on who else got one.
        if finished.got_sigterm or finished.must_exit:
            if not finished.got_sigterm:
                log.info(_MUST_EXIT, self.name)
            self.dismiss()
            return None
        self._finished = None
        return finished

    def report_finished(self, finished: Finished) -> Report:
        assert self.assignment
        report, self.assignment = self.assignment.report_finished(finished), None
        return report

    def enforce_limits(self, now: float) -> Report | None:
        """Returns a report if its batch has overrun."""
        if now >= self._end_at:
            self.terminate(self._overdue_fault())
        elif self.assignment and not self.is_leaving and now >= self.assignment.overdue_at:
            if self.assignment.running:
                self.stop_job(self.assignment.running.id, "timeout")
            elif self.assignment.is_handed_back:
                self.terminate("it stopped answering")
            else:
                return self.assignment.report_overrun(self._position())
        return None

    def retire(self, at: float) -> None:
        """Between jobs, from that time on."""
        self._retire_at = min(self._retire_at, at)

    def should_retire(self, now: float) -> bool:
        # However short its life, it gets a turn.
        return now >= self._retire_at and self._has_been_offered_work

    def dismiss(self) -> None:
        """Let it exit in its own way."""
        self.is_leaving = self._was_expected = True
        self._end_at = time.monotonic() + (_EXIT_LIMIT_S if self.loaded and not self.frozen_at else 0)
        self.channel.finish_sending()

    def stop_job(self, job_id: int, reason: StopReason) -> None:
        """With every process that it started. A worker runs one job at a time, so that ends it too."""
        if any(job.id == job_id for job in self.running_jobs):
            self.stop_all_jobs(reason)

    def stop_all_jobs(self, reason: StopReason) -> None:
        if self.assignment and not self.is_leaving:
            self._stop_reason = reason
            self.terminate(None)

    def terminate(self, fault: str | None) -> None:
        if self._termination is None:
            self.fault = self.fault or fault
            self._was_expected = True
            self._begin_termination()

    def on_frozen(self, since: float | None) -> None:
        self.frozen_at = since

    def on_exit(self, code: int) -> None:
        self._process.returncode, self._exited_at, self.frozen_at = code, time.monotonic(), None
        self.receive()
        self._was_expected |= (
            code == 0 and self.loaded is not None and (bool(self._finished) or not self.assignment)
        )
        if self._termination is None:
            self._begin_termination()

    def is_gone(self, now: float, *, is_shutting_down: bool) -> bool:
        """Whether it and all that it started have ended. Until then its job keeps its lock."""
        if self._termination is None:
            return False
        if not self._termination.is_complete() or self._exited_at > now:
            if self._termination.is_overdue and not self.will_not_end:
                self.will_not_end = True
                log.error(_WILL_NOT_END, self.name, sorted(self._termination.remaining()))
            return False
        return is_shutting_down or not self._was_signalled() or now >= self._exited_at + SIGTERM_SPREAD_S

    def last_report(self, *, is_shutting_down: bool) -> Report | None:
        """Once it is gone."""
        self.channel.close()
        if not (assignment := self.assignment):
            return None
        reason, fault = self._stop_reason, self.loss or "it exited"
        if reason is None and is_shutting_down and self._was_signalled():
            reason = "host_shutdown"
        if self._finished:
            return assignment.report_finished(
                self._finished, reason or ("worker_lost" if self.fault else None), fault
            )
        position = int(self._shared.numbers[POSITION])
        if job := assignment.unanswered_job(position):
            running_s = assignment.elapsed_s(self._exited_at)
            if assignment.options(job).kind == "python":
                self._shared.add_lines(self._shared.stacks())
            assignment.add(self._recorder(job).outcome(running_s, fault, self._shared))
            reason = reason or "worker_lost"
        return assignment.report_interrupted(position, reason, fault)

    def live_output(self, job: ClaimedJob) -> LiveOutput | None:
        """Of a running job, once it has printed something."""
        if self._live_output is None and self._shared.numbers[PRINTED]:
            self.receive()  # The secrets of its env_file.
            self._live_output = LiveOutput(self._shared, self._recorder(job))
        return self._live_output

    def _on_loaded(self, loaded: Loaded) -> None:
        self.loaded, self.tasks = loaded, implementations(loaded.tasks)
        variables = (os.fsdecode(each).partition("=") for each in loaded.environment)
        self._secrets = SecretsByTask(self._settings.tasks, {name: value for name, _, value in variables})
        self.retire(time.monotonic() + self._lifetime)
        if not self.is_leaving:
            self._end_at = NEVER

    def _begin_termination(self) -> None:
        self.is_leaving, self._end_at = True, NEVER
        self._shared.numbers[STOP] = TIMED_OUT if self._stop_reason == "timeout" else STOPPED
        self._termination = Termination(self.pid, self.kill_after)

    def _overdue_fault(self) -> str | None:
        if self.is_leaving or (self.loaded and not self.assignment):
            return None  # It is only slow to exit.
        return (
            "it stopped answering"
            if self.loaded
            else f"The app did not finish loading in {_LOADING_LIMIT_S}s."
        )

    def _was_signalled(self) -> bool:
        """Whether someone else sent it SIGTERM while it had a job."""
        if not self.assignment or self._stop_reason or self.fault:
            return False
        return self._finished.got_sigterm if self._finished else self._process.returncode == -signal.SIGTERM

    def _position(self) -> int:
        """Of the running job, with every message about earlier ones read."""
        position = int(self._shared.numbers[POSITION])
        self.receive()
        return position

    def _recorder(self, job: ClaimedJob) -> JobRecorder:
        assert self.assignment
        return JobRecorder(job, self.assignment.options(job), self._secrets)
