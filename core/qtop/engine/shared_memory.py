"""Memory that a worker shares with its supervisor. It costs no system call, and outlives a sudden death."""

import mmap
import os
import re
import threading
from typing import Final, NamedTuple

from qtop.output import KEPT_END, KEPT_START

# Indexes into `SharedMemory.numbers`.
POSITION: Final = 0  # In its batch, of the job that is running: every earlier one has ended.
STOP: Final = 1  # Set before a SIGTERM that means "stop this job" rather than "retire".
PRINTED: Final = 2  # How many bytes the running job has printed. The first stay; the latest are in a ring.
SAVED: Final = 3  # How many of those the supervisor has stored for good.

# Values of STOP.
STOPPED: Final = 1
TIMED_OUT: Final = 2

_NUMBERS_BYTES = 4 * 8
_PIECE_BYTES = 32 * 1024  # The most that is copied before PRINTED moves on.
_RING_BYTES = KEPT_END + _PIECE_BYTES
_STACKS_START = _NUMBERS_BYTES + KEPT_START + _RING_BYTES
_RESERVED = _STACKS_START + 8 * 1024
_SIZE = _STACKS_START + 4 * 1024 * 1024  # For the stacks of many threads. It takes no room until written.
_LATEST_BYTES = 128 * 1024


class Stretch(NamedTuple):
    """Part of a job's output."""

    start: int
    data: bytes


def new_shared_file() -> int:
    """A descriptor for `SharedMemory`, to be passed to a worker."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("qtop")
    else:
        import tempfile

        # A container with a read-only root often has nowhere else to write.
        with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
            file.write(bytes(_RESERVED))  # Now, so that a full disk is an error and not a SIGBUS.
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _SIZE)
    os.lseek(descriptor, _STACKS_START, os.SEEK_SET)  # Whatever is written to the descriptor goes there.
    return descriptor


class SharedMemory:
    def __init__(self, file: int) -> None:
        self._map = mmap.mmap(file, _SIZE)
        memory = memoryview(self._map)
        self.numbers = memory[:_NUMBERS_BYTES].cast("q")
        self._output = memory[_NUMBERS_BYTES:_STACKS_START]
        self._adding = threading.RLock()

    def add_output(self, data: bytes) -> None:
        with self._adding:
            added = 0
            while added < len(data):
                place = _place_of(printed := self.numbers[PRINTED])
                piece = data[added : added + min(_PIECE_BYTES, len(self._output) - place)]
                self._output[place : place + len(piece)] = piece
                self.numbers[PRINTED] = printed + len(piece)
                added += len(piece)

    def add_lines(self, text: str) -> None:
        """They start on a line of their own."""
        if text:
            printed = self.numbers[PRINTED]
            is_mid_line = printed and self._output[_place_of(printed - 1)] != ord("\n")
            self.add_output((f"\n{text}" if is_mid_line else text).encode(errors="replace"))

    def stacks(self) -> str:
        """Where the worker's threads were when it crashed or was sent SIGTERM, as `faulthandler` wrote it."""
        return self._map[_STACKS_START : self._map.find(b"\0", _STACKS_START)].decode(errors="replace")

    def output_from(self, start: int, most_of_end: int = KEPT_END) -> list[Stretch]:
        """All that is left from there on, with one gap at most. The job may print more meanwhile."""
        printed = self.numbers[PRINTED]
        first = Stretch(start, bytes(self._output[start : min(printed, KEPT_START)]))
        resumes_at = position = max(start, KEPT_START, printed - min(most_of_end, KEPT_END))
        data = b""
        while position < printed:
            place = _place_of(position)
            data += self._output[place : place + printed - position]
            position = resumes_at + len(data)
        overwritten = max(0, self.numbers[PRINTED] - KEPT_END - resumes_at)
        last = Stretch(resumes_at + overwritten, data[overwritten:])
        if last.start == start + len(first.data):
            first, last = Stretch(start, first.data + last.data), Stretch(0, b"")
        return [each for each in (first, last) if each.data]

    def latest_output(self) -> str:
        stretches = self.output_from(max(0, self.numbers[PRINTED] - _LATEST_BYTES))
        start, data = stretches[-1] if stretches else (0, b"")
        # A first line that was cut may start inside a secret, so it goes, unless it is the only one.
        whole = re.sub(rb"\A[^\r\n]*[\r\n](?=.)", b"", data, flags=re.S) if start else data
        return whole.decode(errors="replace")


def _place_of(position: int) -> int:
    return position if position < KEPT_START else KEPT_START + (position - KEPT_START) % _RING_BYTES
