"""A worker's life: it loads its tasks, then runs each batch that its supervisor sends."""

import faulthandler
import os
import signal
import socket
import sys
from contextlib import suppress
from time import monotonic, sleep
from traceback import clear_frames
from types import FrameType
from typing import TypeVar

import msgspec
from msgspec import Struct

from qtop.engine.ipc import (
    HEADER_BYTES,
    QUICK_S,
    Batch,
    EnvFileRead,
    Finished,
    JobEnded,
    LoadFailed,
    Setup,
    framed,
)
from qtop.engine.outcomes import JobRecorder, SecretsByTask
from qtop.engine.shared_memory import POSITION, PRINTED, STOP, STOPPED, SharedMemory
from qtop.engine.worker.errors import CommandFailed, Interrupted, describe, log_failure
from qtop.engine.worker.loading import Tasks, load_failure
from qtop.engine.worker.process_state import ProcessState
from qtop.engine.worker.return_values import ReturnValues
from qtop.engine.worker.streams import Streams
from qtop.masking import mask_text
from qtop.stores.records import ClaimedJob, JobOptions

T = TypeVar("T")
_OWN_CLEAN_UP_S = 1
_decode = msgspec.json.Decoder().decode


class Worker:
    def __init__(self, channel: socket.socket, shared_file: int) -> None:
        self._channel, self._incoming = channel, channel.makefile("rb")
        self._shared, self._shared_file = SharedMemory(shared_file), shared_file
        self._supervisor_pid = os.getppid()
        self._streams = Streams(self._keep_output, self._mask_for_log)
        self._is_waiting = self._is_interruptible = self._is_fork = self._got_sigterm = False
        self._returned = ReturnValues()
        self._lanes: dict[int, JobOptions] = {}
        self._job: ClaimedJob | None = None  # The one that is running.
        self._recorder: JobRecorder | None = None  # Of that job, made at first need.
        self._failing_tasks: set[str] = set()  # Those whose latest run here failed.

    def serve(self) -> None:
        try:
            if self._load():
                while not self._got_sigterm and not self._run(self._receive(Batch)).must_exit:
                    pass
        finally:
            if not self._is_fork:
                # The app's threads may keep this process from exiting. The supervisor then ends it.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                with suppress(OSError):
                    self._channel.shutdown(socket.SHUT_WR)

    def _load(self) -> bool:
        setup = self._receive(Setup)
        try:
            self._tasks = Tasks(setup, self._shared, lambda: self._got_sigterm, self._on_env_file)
        except (Exception, SystemExit) as error:
            self._send(LoadFailed(load_failure(setup, error)))
            return False
        signal.signal(signal.SIGTERM, self._on_sigterm)
        # These work even where no Python code can run, as in a crash or a hang in C.
        faulthandler.enable(self._shared_file)
        self._write_stacks_at_sigterm()
        os.register_at_fork(after_in_child=self._after_fork)
        self._secrets = SecretsByTask(setup.settings.tasks, os.environ)
        if setup.settings.engine.app:
            self._capture_more_output()
        self._process = ProcessState()
        self._send(self._tasks.loaded)
        return True

    def _capture_more_output(self) -> None:
        """Once the app has set up its logging."""
        from qtop.engine.worker.log_records import capture_log_records

        capture_log_records(lambda: self._shared.numbers[PRINTED], self._keep_output)
        self._streams.children.capture()

    def _on_env_file(self, variables: dict[str, str]) -> None:
        assert self._job
        task = self._lanes[self._job.lane].task
        self._secrets.set_env_file(task, variables)
        # An inherited value that is not UTF-8 may have been expanded into one.
        self._send(
            EnvFileRead(
                task, {name: each.encode(errors="replace").decode() for name, each in variables.items()}
            )
        )

    def _run(self, batch: Batch) -> Finished:
        """This loop is most of what a quick job costs, so it keeps what it needs in local names."""
        self._lanes = batch.lanes
        functions = {lane: self._tasks.function_for(options) for lane, options in batch.lanes.items()}
        numbers, start_by, restore = self._shared.numbers, batch.start_by, self._process.restore_quickly
        # A command gets the SIGTERM itself, and is waited for so that its last output is kept.
        is_interruptible = all(options.kind != "command" for options in batch.lanes.values())
        self._process.watches_processes = is_interruptible  # A command's are ended as it exits.
        is_exclusive = any(options.is_exclusive for options in batch.lanes.values())
        began, finished, new_context = monotonic(), Finished(0, 0), self._process.new_context
        children = self._streams.children
        for job in batch.jobs:
            # In this order: after `start_by`, the supervisor may give away all that follows POSITION.
            numbers[POSITION] = finished.jobs_run
            started = monotonic()
            if numbers[STOP] or (start_by is not None and started > start_by):
                break
            self._job, error = job, None
            try:
                try:
                    self._is_interruptible = is_interruptible
                    run, data, function = new_context().run, _decode(job.payload), functions[job.lane]
                    if type(data) is list:
                        result = run(function, *data)
                    else:
                        result = run(function, *data["args"], **data["kwargs"])
                    if result is not None:
                        run(self._returned.complete, job, result)
                        result = None
                    if numbers[STOP]:  # It may have swallowed the stop, and returned with its work undone.
                        raise Interrupted if is_interruptible else CommandFailed("Stopped")
                finally:
                    self._is_interruptible = False
            except BaseException as raised:
                if self._is_fork:
                    raise
                is_clean_exit = isinstance(raised, SystemExit) and raised.code in (0, None)
                error = None if is_clean_exit and not numbers[STOP] else raised
            if self._is_fork:
                sys.exit()
            running_s = monotonic() - started
            finished.jobs_run += 1
            if children.pipes:
                self._release_children(job)
            if error is None and not is_exclusive:
                finished.must_exit = not restore()
            else:  # What it left running would overlap its retry, or the next holder of its lock.
                has_leftovers = self._returned.cancel_leftovers(job) or self._process.has_new_processes()
                finished.must_exit = has_leftovers or not self._process.restore_fully()
            if error is not None:
                self._report_failure(job, running_s, error, finished)
                # Or its variables, with their connections and locks, would wait for the garbage collector.
                clear_frames(error.__traceback__)
                error = result = None
            else:
                if self._failing_tasks:
                    self._failing_tasks.discard(batch.lanes[job.lane].task)
                if numbers[PRINTED] or running_s > QUICK_S or start_by is None:
                    self._report_success(job, running_s)
            if finished.must_exit or (finished.keeps_failing and batch.may_be_replaced):
                break
        numbers[POSITION], self._job = finished.jobs_run, None
        finished.must_exit |= not self._process.restore_fully()
        self._write_stacks_at_sigterm()
        finished.got_sigterm = self._got_sigterm and not numbers[STOP]
        finished.elapsed_s = monotonic() - began
        self._send(finished)
        return finished

    def _release_children(self, job: ClaimedJob) -> None:
        own_mask = self._recorder_of(job).masked
        self._streams.release_children(lambda text: self._mask_for_log(own_mask(text)))

    def _write_stacks_at_sigterm(self) -> None:
        faulthandler.unregister(signal.SIGTERM)  # A job's `signal.signal` removes it without its knowing.
        faulthandler.register(signal.SIGTERM, self._shared_file, chain=True)

    def _report_success(self, job: ClaimedJob, running_s: float) -> None:
        if self._shared.numbers[PRINTED] or self._lanes[job.lane].kind == "command":
            self._send_outcome(job, running_s, None)
            self._end_output()
        else:
            self._send(JobEnded(job.id, running_s))

    def _report_failure(
        self, job: ClaimedJob, running_s: float, error: BaseException, finished: Finished
    ) -> None:
        options, recorder, described = self._lanes[job.lane], self._recorder_of(job), describe(error)
        self._shared.add_lines(described.traceback)
        self._send_outcome(job, running_s, described.error)
        if options.kind == "python" and self._shared.numbers[STOP] != STOPPED:
            with self._streams.dropping_if_stalled():
                shown = recorder.logged_traceback(described.traceback)
                log_failure(f"job {job.id} ({options.task}) failed", error, shown)
            is_nearly_dead = job.attempts + 1 >= options.retries
            finished.keeps_failing |= is_nearly_dead or options.task in self._failing_tasks
            self._failing_tasks.add(options.task)
        self._end_output()

    def _send_outcome(self, job: ClaimedJob, running_s: float, error: str | None) -> None:
        outcome = self._recorder_of(job).outcome(running_s, error, self._shared)
        self._tasks.add_command_facts(self._lanes[job.lane], outcome)
        self._send(outcome)

    def _recorder_of(self, job: ClaimedJob) -> JobRecorder:
        if self._recorder is None or self._recorder.job is not job:
            self._recorder = JobRecorder(job, self._lanes[job.lane], self._secrets)
        return self._recorder

    def _end_output(self) -> None:
        self._streams.end_job()
        self._job = self._recorder = None
        self._shared.numbers[PRINTED] = 0

    def _keep_output(self, data: bytes) -> None:
        if self._job and not self._is_fork:
            self._shared.add_output(data)

    def _mask_for_log(self, text: str) -> str:
        job = self._job
        return self._recorder_of(job).masked(text) if job else mask_text(text)

    def _after_fork(self) -> None:
        """A job's own child must end with its code, and never go on as a second worker."""
        self._is_fork = True
        faulthandler.disable()
        faulthandler.unregister(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        is_first, self._got_sigterm = not self._got_sigterm, True
        if os.getppid() != self._supervisor_pid:  # The supervisor has died, and this is from its watchdog.
            self._shared.numbers[STOP] = STOPPED
        if self._is_waiting and is_first:
            raise EOFError
        if self._is_interruptible and self._shared.numbers[STOP]:
            self._is_interruptible = False  # Once only, or its clean-up would be cut short.
            if _is_waiting_for_command(frame):
                self._let_command_clean_up()
            raise Interrupted

    def _let_command_clean_up(self) -> None:
        """It has had its own SIGTERM, and at an exception `subprocess.run` would kill it."""
        kill_after = max(options.kill_after for options in self._lanes.values())
        give_up_at = monotonic() + max(kill_after / 2, kill_after - _OWN_CLEAN_UP_S)
        while self._process.has_new_processes() and monotonic() < give_up_at:
            sleep(0.02)

    def _send(self, message: Struct) -> None:
        self._channel.sendall(framed(message))

    def _receive(self, kind: type[T]) -> T:
        self._is_waiting = True
        size = int.from_bytes(self._incoming.read(HEADER_BYTES))
        body = self._incoming.read(size)
        self._is_waiting = False
        if not size or len(body) < size:
            raise EOFError
        return msgspec.msgpack.decode(body, type=kind)


def _is_waiting_for_command(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_globals.get("__name__") == "subprocess" and frame.f_code.co_name in ("run", "call"):
            return True
        frame = frame.f_back
    return False


if __name__ == "__main__":
    channel, memory = map(int, sys.argv[1:3])
    os.set_inheritable(channel, False)
    os.set_inheritable(memory, False)
    del sys.argv[1:]  # A task may parse them.
    worker = Worker(socket.socket(fileno=channel), memory)
    with suppress(EOFError, ConnectionError):  # It was dismissed, or its supervisor is gone.
        worker.serve()
