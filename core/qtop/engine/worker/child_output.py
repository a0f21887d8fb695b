"""Reads what the programs that a Python job starts print, so that it is part of the job's output."""

import functools
import os
import select
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_READ_BYTES = 1024 * 1024
_STREAMS = {"stdout": 1, "stderr": 2}
_ARGUMENTS_BEFORE_STDOUT = 4
# It is given the pipes' reading ends as its stdout and stderr. Once its stdin closes, it discards their data.
_STANDBY_READER = "trap '' TERM INT HUP; read -r _; cat <&2 >/dev/null 2>&1 & exec cat <&1 >/dev/null 2>&1"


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


class ChildOutput:
    """The worker's own descriptors are left alone: C code that filled a pipe would wait for itself."""

    def __init__(self, take: Callable[[int, bytes], object]) -> None:
        """`take` is given the descriptor that the data was meant for."""
        self.has_started = False
        self._take, self._pid = take, os.getpid()
        self._reading: dict[int, int] = {}  # From a pipe's end to the descriptor that it stands for,
        self._writing: dict[int, int] = {}  # and from that to the other end.
        self._lock = threading.RLock()

    def capture(self) -> None:
        start = subprocess.Popen.__init__

        @functools.wraps(start)
        def start_with_pipes(process: Any, /, *args: Any, **options: Any) -> None:
            if len(args) <= _ARGUMENTS_BEFORE_STDOUT and os.getpid() == self._pid:
                for name, inherited in _STREAMS.items():
                    if (descriptor := _descriptor(options.get(name), inherited)) in (1, 2):
                        options[name] = self._pipe_for(descriptor)
            start(process, *args, **options)

        subprocess.Popen.__init__ = start_with_pipes  # type: ignore[assignment, method-assign]

    def drain(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                for pipe in self._readable(0):
                    self._take(self._reading[pipe], os.read(pipe, _READ_BYTES))

    def _pipe_for(self, descriptor: int) -> int:
        with self._lock:
            if not self.has_started:
                for each in _STREAMS.values():
                    pipe, self._writing[each] = os.pipe()
                    self._reading[pipe] = each
                self._standby = start_standby_reader(*self._reading)
                threading.Thread(target=self._read_for_ever, name="qtop-output", daemon=True).start()
                self.has_started = True
        return self._writing[descriptor]

    def _read_for_ever(self) -> None:
        while self._readable(None):
            self.drain()

    def _readable(self, timeout_ms: int | None) -> list[int]:
        poll = select.poll()
        for pipe in self._reading:
            poll.register(pipe, select.POLLIN)
        return [pipe for pipe, _ in poll.poll(timeout_ms)]


def _descriptor(given: Any, inherited: int) -> int:
    if given is None or isinstance(given, int):
        return inherited if given is None else given
    with suppress(OSError, ValueError, AttributeError):
        return int(given.fileno())
    return -1
