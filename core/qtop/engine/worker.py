"""A worker process. It runs what its supervisor sends, and leaves the store and heartbeats to it."""

import inspect
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

import msgspec

from qtop.engine.commands import CommandOutput
from qtop.engine.link import (
    CURRENT,
    HEADER_BYTES,
    INTERRUPT,
    QUICK_S,
    Batch,
    Broken,
    Done,
    Finished,
    Setup,
    framed,
    shared_numbers,
)
from qtop.engine.loading import load_tasks
from qtop.engine.outcomes import described, kept_output
from qtop.engine.streams import forgive_lost_output
from qtop.errors import QtopError

T = TypeVar("T")

_decode = msgspec.json.Decoder().decode


class Interrupted(BaseException):
    """Raised in a job that is being stopped: its clean-up runs, and its traceback shows where it was."""


class Worker:
    def __init__(self, channel: socket.socket, shared: memoryview) -> None:
        self._channel = channel
        self._incoming = channel.makefile("rb")
        self._shared = shared
        self._functions: dict[str, Callable[..., Any]] = {}
        self._commands: set[str] = set()
        self._is_waiting = False
        self._interruptible = False
        self._wants_to_retire = False
        self._is_fork = False

    def serve(self) -> None:
        try:
            if self._load():
                signal.signal(signal.SIGTERM, self._on_sigterm)
                os.register_at_fork(after_in_child=self._after_fork)
                while not self._wants_to_retire:
                    self._run(self._receive(Batch))
        finally:
            if not self._is_fork:
                # The app's threads may keep this process from exiting. The supervisor then ends it.
                with suppress(OSError):
                    self._channel.shutdown(socket.SHUT_WR)

    def _load(self) -> bool:
        setup = self._receive(Setup)
        try:
            hello, self._functions = load_tasks(setup)
        except (Exception, SystemExit) as error:
            self._channel.sendall(framed(Broken(_load_failure(setup, error))))
            return False
        self._commands = {spec.options.task for spec in hello.tasks if spec.options.kind == "command"}
        os.environ["QTOP_TARGET"] = hello.target.address_without_password
        self._channel.sendall(framed(hello))
        return True

    def _run(self, batch: Batch) -> None:
        functions = {lane: self._functions[task] for lane, task in batch.tasks.items()}
        shared, decode, start_by = self._shared, _decode, batch.start_by
        # A command gets the SIGTERM itself, and is waited for so that its output is kept.
        interruptible = self._commands.isdisjoint(batch.tasks.values())
        began, jobs_run = monotonic(), 0
        for payload, lane in zip(batch.payloads, batch.lanes, strict=True):
            # In this order: after `start_by`, the supervisor may give away all that follows CURRENT.
            shared[CURRENT] = jobs_run
            started = monotonic()
            if start_by is not None and started > start_by:
                break
            error = output = None
            try:
                try:
                    self._interruptible = interruptible
                    data, function = decode(payload), functions[lane]
                    result = (
                        function(*data) if type(data) is list else function(*data["args"], **data["kwargs"])
                    )
                    if result is not None:
                        output = _settle(result)
                    if shared[
                        INTERRUPT
                    ]:  # It may have swallowed the stop, and returned with its work undone.
                        raise Interrupted
                finally:
                    self._interruptible = False
            except BaseException as raised:
                if self._is_fork:
                    raise
                if shared[INTERRUPT] or not (isinstance(raised, SystemExit) and raised.code in (0, None)):
                    error, detail = described(raised)
                    output = output or detail
            if self._is_fork:
                sys.exit()
            running_s = monotonic() - started
            if error or running_s > QUICK_S or start_by is None:
                self._channel.sendall(framed(Done(jobs_run, running_s, error, output)))
            jobs_run += 1
            if error and shared[INTERRUPT]:
                break
        shared[CURRENT] = jobs_run
        self._channel.sendall(framed(Finished(jobs_run, monotonic() - began, self._wants_to_retire)))

    def _after_fork(self) -> None:
        """A job's own child must end with its code, and never go on as a second worker."""
        self._is_fork = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, *_: object) -> None:
        self._wants_to_retire = True
        if self._is_waiting:
            raise EOFError
        if self._interruptible and self._shared[INTERRUPT]:
            raise Interrupted

    def _receive(self, kind: type[T]) -> T:
        self._is_waiting = True
        size = int.from_bytes(self._incoming.read(HEADER_BYTES))
        body = self._incoming.read(size)
        self._is_waiting = False
        if not size or len(body) < size:
            raise EOFError
        return msgspec.msgpack.decode(body, type=kind)


def _settle(result: object) -> str | None:
    """Sees a task's return value through, and gives any output that is to be kept."""
    if inspect.iscoroutine(result):
        from qtop.engine.coroutines import run_coroutine

        run_coroutine(result)
    return str(result) if isinstance(result, CommandOutput) else None


def _load_failure(setup: Setup, error: BaseException) -> str:
    if isinstance(error, QtopError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[3:] if frame.filename[0] != "<"]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return kept_output(f"Cannot load {setup.app}: {type(error).__name__}: {error}{place}")


if __name__ == "__main__":
    channel, memory = map(int, sys.argv[1:3])
    os.set_inheritable(channel, False)
    worker = Worker(socket.socket(fileno=channel), shared_numbers(memory))
    os.close(memory)
    forgive_lost_output()
    with suppress(EOFError, ConnectionError):  # It was dismissed, or its supervisor is gone.
        worker.serve()
