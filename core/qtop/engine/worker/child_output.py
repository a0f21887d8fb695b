"""Reads what the programs that a Python job starts print, so that it is part of the job's output."""

import functools
import os
import select
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

_READ_BYTES = 1024 * 1024
_REMEMBERED_PROGRAMS = 1000
_STREAMS = {"stdout": 1, "stderr": 2}
_ARGUMENTS_BEFORE_STDOUT = 4
# It is given the pipes' reading ends as its stdout and stderr. Once its stdin closes, it discards their data.
_STANDBY_READER = "trap '' TERM INT HUP; read -r _; cat <&2 >/dev/null 2>&1 & exec cat <&1 >/dev/null 2>&1"

Take = Callable[[int, bytes], object]  # Given the descriptor that the data was meant for. No data: its end.


def start_standby_reader(stdout: int, stderr: int) -> subprocess.Popen[bytes]:
    """So that processes can still print to these pipes when the worker no longer reads them."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _STANDBY_READER],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        start_new_session=True,
    )


class Pipes:
    """One job's. They last until every process that has them is gone."""

    def __init__(self, take: Take) -> None:
        self.writing: dict[int, int] = {}  # From the descriptor that a pipe stands for to its end,
        self._reading: dict[int, int] = {}  # and from its other end to that descriptor.
        self._take, self._lock = take, threading.RLock()
        for each in _STREAMS.values():
            pipe, self.writing[each] = os.pipe()
            self._reading[pipe] = each
        self._standby = start_standby_reader(*self._reading)
        threading.Thread(target=self._read_to_the_end, name="qtop-output", daemon=True).start()

    def drain(self) -> None:
        with self._lock:
            for pipe in self._readable(0):
                data = os.read(pipe, _READ_BYTES)
                self._take(self._reading[pipe], data)
                if not data:
                    del self._reading[pipe]
                    os.close(pipe)

    def release(self) -> None:
        """No further program will be given them."""
        with self._lock:
            self.drain()
            for pipe in self.writing.values():
                os.close(pipe)

    def _read_to_the_end(self) -> None:
        with self._standby:
            while self._reading:
                self._readable(None)
                self.drain()
            self._standby.kill()

    def _readable(self, timeout_ms: int | None) -> list[int]:
        poll = select.poll()
        for pipe in self._reading:
            poll.register(pipe, select.POLLIN)
        return [pipe for pipe, _ in poll.poll(timeout_ms)]


class ChildOutput:
    """One job's. Descriptors 1 and 2 are left alone: C code that filled a pipe would wait for itself."""

    def __init__(self, take: Take) -> None:
        self.pipes: Pipes | None = None  # Once the job has started a program.
        self.processes: deque[psutil.Process] = deque(maxlen=_REMEMBERED_PROGRAMS)
        self._take, self._has_ended = take, False
        self._starting = threading.RLock()

    def start(self, initialise: Callable[..., None], options: dict[str, Any]) -> None:
        with self._starting:
            for name, inherited in _STREAMS.items():
                if (descriptor := _descriptor(options.get(name), inherited)) in (1, 2):
                    self.pipes = self.pipes or Pipes(self._take)
                    options[name] = self.pipes.writing[descriptor]
            try:
                initialise(**options)
            finally:
                if self._has_ended:  # Something that the job left has started it.
                    self.end()

    def remember(self, pid: int) -> None:
        """With its start time, which psutil keeps: once it has ended, its number may be another job's."""
        import psutil

        with suppress(psutil.Error):
            self.processes.append(psutil.Process(pid))

    def end(self) -> None:
        with self._starting:
            pipes, self.pipes, self._has_ended = self.pipes, None, True
        if pipes:
            pipes.release()


def capture_child_output(current: Callable[[], ChildOutput | None]) -> None:
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_with_pipes(process: Any, /, *args: Any, **options: Any) -> None:
        if len(args) > _ARGUMENTS_BEFORE_STDOUT or (children := current()) is None:
            return start(process, *args, **options)
        children.start(functools.partial(start, process, *args), options)
        return children.remember(process.pid)

    subprocess.Popen.__init__ = start_with_pipes  # type: ignore[assignment, method-assign]


def _descriptor(given: Any, inherited: int) -> int:
    if given is None or isinstance(given, int):
        return inherited if given is None else given
    with suppress(OSError, ValueError, AttributeError):
        return int(given.fileno())
    return -1
