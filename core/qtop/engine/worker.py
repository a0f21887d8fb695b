"""A worker process. It runs what its supervisor sends, and leaves the store and heartbeats to it."""

import inspect
import io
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
from qtop.engine.outcomes import described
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
        self._async_runner: Any = None

    def serve(self) -> None:
        if self._load():
            signal.signal(signal.SIGTERM, self._on_sigterm)
            os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
            while not self._wants_to_retire:
                self._run(self._receive(Batch))

    def _load(self) -> bool:
        setup = self._receive(Setup)
        try:
            hello, self._functions = load_tasks(setup)
        except (Exception, SystemExit) as error:
            self._channel.sendall(framed(Broken(_load_failure(setup, error))))
            return False
        self._commands = {spec.options.task for spec in hello.tasks if spec.options.kind == "command"}
        if hello.target.kind == "sqlite" or hello.target.address == hello.target.label:
            os.environ["QTOP_TARGET"] = hello.target.address  # It holds no password.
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
                        output = self._settle(result)
                finally:
                    self._interruptible = False
            except BaseException as raised:
                error, output = described(raised)
            running_s = monotonic() - started
            if error or running_s > QUICK_S or start_by is None:
                self._channel.sendall(framed(Done(jobs_run, running_s, error, output)))
            jobs_run += 1
            if error and shared[INTERRUPT]:
                break
        shared[CURRENT] = jobs_run
        self._channel.sendall(framed(Finished(jobs_run, monotonic() - began, self._wants_to_retire)))

    def _settle(self, result: object) -> str | None:
        if isinstance(result, CommandOutput):
            if self._shared[INTERRUPT]:
                raise Interrupted
            return str(result)
        if inspect.iscoroutine(result):
            import asyncio

            # One loop for the worker's life, so that tasks can share clients and pools.
            self._async_runner = self._async_runner or asyncio.Runner()
            self._async_runner.run(result)
        return None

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


def _load_failure(setup: Setup, error: BaseException) -> str:
    if isinstance(error, QtopError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[3:] if frame.filename[0] != "<"]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"Cannot load {setup.app}: {type(error).__name__}: {error}{place}".encode(
        errors="replace"
    ).decode()


if __name__ == "__main__":
    channel, memory = map(int, sys.argv[1:3])
    os.set_inheritable(channel, False)
    worker = Worker(socket.socket(fileno=channel), shared_numbers(memory))
    os.close(memory)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Or a kill would lose what jobs have printed.
    with suppress(EOFError, ConnectionError):  # It was dismissed, or its supervisor is gone.
        worker.serve()
