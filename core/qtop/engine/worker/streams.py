"""A worker's sys.stdout and sys.stderr. What a job prints is its output, and goes to the log masked."""

import io
import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from operator import eq
from typing import Any

from qtop.engine.worker.child_output import ChildOutput

_LONGEST_HELD_BYTES = 64 * 1024
_CONTEXT_BYTES = 200
_STALLED_MS = 20


class Streams:
    def __init__(self, keep: Callable[[bytes], None], mask: Callable[[str], str]) -> None:
        self.children = ChildOutput(lambda descriptor, data: self._files[descriptor - 1].take(data))
        self._files = [_LogFile(descriptor, keep, mask, self.children) for descriptor in (1, 2)]
        sys.stdout, sys.stderr = (
            _Text(file, errors="backslashreplace", encoding="utf-8", write_through=True)
            for file in self._files
        )

    def end_job(self) -> None:
        for file in self._files:
            file.flush()
            file.line_start = b""

    def release_children(self, mask: Callable[[str], str]) -> None:
        """From now on the job's programs print only to the log, under its own mask."""

        @cache  # Made once the job's own file has had its last from them, to go on from there.
        def file(descriptor: int) -> _LogFile:
            later = _LogFile(descriptor, lambda _: None, mask, self.children)
            later.line_start = self._files[descriptor - 1].line_so_far()
            return later

        self.children.end_job(lambda each, data: file(each).take(data) if data else file(each).flush())
        for descriptor in (1, 2):
            file(descriptor)

    @contextmanager
    def dropping_if_stalled(self) -> Iterator[None]:
        """For the worker's own messages: a stalled reader of the log must not hold up a job's result."""
        for file in self._files:
            file.may_drop = True
        try:
            yield
        finally:
            for file in self._files:
                file.may_drop = False


class _Text(io.TextIOWrapper):
    def detach(self) -> Any:
        """Stays usable, for later jobs."""
        return self.buffer


class _LogFile(io.RawIOBase):
    """No job can close it. A closed terminal or a full log disk does not fail the jobs that print."""

    def __init__(
        self,
        descriptor: int,
        keep: Callable[[bytes], None],
        mask: Callable[[str], str],
        children: ChildOutput,
    ) -> None:
        self.name = f"<{'stdout' if descriptor == 1 else 'stderr'}>"
        self._descriptor, self._keep, self._mask, self._children = descriptor, keep, mask, children
        self._unfinished_line = b""
        self.line_start = b""  # What has been logged of that line: it may mark the rest as a secret.
        self.may_drop = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def close(self) -> None:
        self.flush()

    def write(self, data: Any, /) -> int:
        if self._children.pipes:
            self._children.drain()  # What they printed came first.
        return self.take(bytes(data))

    def take(self, written: bytes) -> int:
        self._keep(written)
        # Whole lines are masked, so that a secret is seen together with the word that marks it.
        lines, line_break, self._unfinished_line = (self._unfinished_line + written).rpartition(b"\n")
        self._log(lines + line_break)
        if len(self._unfinished_line) > _LONGEST_HELD_BYTES:
            self.flush()
        return len(written)

    def flush(self) -> None:
        held, self._unfinished_line = self._unfinished_line, b""
        self._log(held)

    def line_so_far(self) -> bytes:
        return (self.line_start + self._unfinished_line)[-_CONTEXT_BYTES:]

    def _log(self, data: bytes) -> None:
        if data:
            data = self._masked(data)
            with suppress(OSError):
                while data and (not self.may_drop or self._has_room()):
                    data = data[
                        os.write(self._descriptor, data[: select.PIPE_BUF] if self.may_drop else data) :
                    ]

    def _masked(self, data: bytes) -> bytes:
        start, self.line_start = (
            self.line_start,
            (self.line_start + data).rpartition(b"\n")[2][-_CONTEXT_BYTES:],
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
