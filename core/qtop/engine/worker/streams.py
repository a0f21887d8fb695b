"""A worker's sys.stdout and sys.stderr. What a job prints is its output, and goes to the log masked."""

import io
import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from operator import eq
from typing import Any

from qtop.engine.shared_memory import Slot
from qtop.engine.worker.child_output import ChildOutput

_LONGEST_HELD_BYTES = 64 * 1024
_CONTEXT_BYTES = 200
_STALLED_MS = 20

MaskBytes = Callable[[bytes], bytes]


class JobStreams:
    """Where one job's printing goes. With no slot, it is that of code that runs in no job."""

    def __init__(self, slot: Slot | None, mask: Callable[[str], str]) -> None:
        self.slot = slot
        self.children = ChildOutput(self.take)
        self.logs = {descriptor: _MaskedLog(descriptor, mask) for descriptor in (1, 2)}

    def write(self, descriptor: int, data: bytes) -> None:
        if pipes := self.children.pipes:
            pipes.drain()  # What they printed came first.
        self.take(descriptor, data)

    def take(self, descriptor: int, data: bytes) -> None:
        """No data is the end of a program's pipe."""
        self.keep(data)
        if data:
            self.logs[descriptor].add(data)
        elif self.slot is None:
            self.logs[descriptor].flush()

    def keep(self, data: bytes) -> None:
        if slot := self.slot:
            slot.add_output(data)

    def end(self) -> None:
        """From now on, whatever the job has left running prints only to the log."""
        self.slot = None
        for log in self.logs.values():
            log.flush()

    @contextmanager
    def dropping_if_stalled(self) -> Iterator[None]:
        """For the worker's own messages: a stalled reader of the log must not hold up a job's result."""
        for log in self.logs.values():
            log.may_drop = True
        try:
            yield
        finally:
            for log in self.logs.values():
                log.may_drop = False


def replace_standard_streams(current: Callable[[], JobStreams], mask: MaskBytes) -> None:
    sys.stdout, sys.stderr = (
        _Text(
            _Stream(descriptor, current, mask),
            errors="backslashreplace",
            encoding="utf-8",
            write_through=True,
        )
        for descriptor in (1, 2)
    )


class _Text(io.TextIOWrapper):
    def detach(self) -> Any:
        """Stays usable, for later jobs."""
        return self.buffer


class _Stream(io.RawIOBase):
    """No job can close it."""

    def __init__(self, descriptor: int, current: Callable[[], JobStreams], mask: MaskBytes) -> None:
        self.name = f"<{'stdout' if descriptor == 1 else 'stderr'}>"
        self._descriptor, self._current, self._mask = descriptor, current, mask

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def close(self) -> None:
        self.flush()

    def write(self, data: Any, /) -> int:
        self._current().write(self._descriptor, self._mask(written := bytes(data)))
        return len(written)

    def flush(self) -> None:
        self._current().logs[self._descriptor].flush()


class _MaskedLog:
    """A closed terminal or a full log disk does not fail the jobs that print."""

    def __init__(self, descriptor: int, mask: Callable[[str], str]) -> None:
        self.may_drop = False
        self._descriptor, self._mask = descriptor, mask
        self._unfinished_line = b""
        self._line_start = b""  # What has been logged of that line: it may mark the rest as a secret.

    def add(self, written: bytes) -> None:
        # Whole lines are masked, so that a secret is seen together with the word that marks it.
        lines, line_break, self._unfinished_line = (self._unfinished_line + written).rpartition(b"\n")
        self._log(lines + line_break)
        if len(self._unfinished_line) > _LONGEST_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._unfinished_line = self._unfinished_line, b""
        self._log(held)

    def _log(self, data: bytes) -> None:
        if data:
            data = self._masked(data)
            with suppress(OSError):
                while data and (not self.may_drop or self._has_room()):
                    data = data[
                        os.write(self._descriptor, data[: select.PIPE_BUF] if self.may_drop else data) :
                    ]

    def _masked(self, data: bytes) -> bytes:
        start, self._line_start = (
            self._line_start,
            (self._line_start + data).rpartition(b"\n")[2][-_CONTEXT_BYTES:],
        )
        masked = self._mask((start + data).decode(errors="surrogateescape"))
        if start:
            logged = self._mask(start.decode(errors="surrogateescape"))
            masked = masked[sum(takewhile(bool, map(eq, logged, masked))) :]
        return masked.encode(errors="surrogateescape")

    def _has_room(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLOUT)
        return bool(poll.poll(_STALLED_MS))
