"""Memory that a worker shares with its supervisor. It costs no system call, and outlives a sudden death.

It holds a few numbers, the stacks of a crash, and a slot for each job that the worker can run at once.
None of it takes room until it is written.
"""

import math
import mmap
import os
import re
import struct
import threading
from contextlib import suppress
from typing import Final, NamedTuple

from qtop.engine.current import progress_json
from qtop.output import KEPT_END, KEPT_START

# Indexes into `SharedMemory.numbers`.
POSITION: Final = 0  # In its batch, of the job that is running: every earlier one has ended.
STOP: Final = 1  # Set before a SIGTERM that means "stop your jobs" rather than "retire".
# Values of STOP.
STOPPED: Final = 1
TIMED_OUT: Final = 2

# Indexes into `Slot.numbers`.
PRINTED: Final = 0  # How many bytes its job has printed. The first stay; the latest are in a ring.
SAVED: Final = 1  # How many of those the supervisor has stored for good.
PROGRESSED: Final = 2  # How often the job has reported its progress.

_PAGE = 16 * 1024
_STACKS_BYTES = 4 * 1024 * 1024  # For many threads.
_NUMBERS_BYTES = 3 * 8
_PROGRESS = struct.Struct("dd216p")
_HEADER_BYTES = _NUMBERS_BYTES + _PROGRESS.size
_PIECE_BYTES = 32 * 1024  # The most that is copied before PRINTED moves on.
_RING_BYTES = KEPT_END + _PIECE_BYTES
_OUTPUT_BYTES = KEPT_START + _RING_BYTES
_HEADERS_START = _PAGE + _STACKS_BYTES
_LATEST_BYTES = 128 * 1024
_CLEAR = bytes(_NUMBERS_BYTES)


class Stretch(NamedTuple):
    """Part of a job's output."""

    start: int
    data: bytes


def new_shared_file(slots: int) -> int:
    """A descriptor for `SharedMemory`, to be passed to a worker."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("qtop")
    else:
        import tempfile

        # A container with a read-only root often has nowhere else to write.
        with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
            # Now, so that a full disk is an error and not a SIGBUS.
            file.write(bytes(2 * _PAGE))
            file.seek(_HEADERS_START)
            file.write(bytes(_output_start(slots, 1) - _HEADERS_START))
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _output_start(slots, slots))
    os.lseek(descriptor, _PAGE, os.SEEK_SET)  # Whatever is written to the descriptor goes to the stacks.
    return descriptor


class SharedMemory:
    def __init__(self, file: int, slots: int) -> None:
        self._map, self._slots = mmap.mmap(file, _output_start(slots, slots)), slots
        self._memory = memoryview(self._map)
        self.numbers = self._memory[:_NUMBERS_BYTES].cast("q")

    def slot(self, number: int) -> "Slot":
        header, output = _HEADERS_START + number * _HEADER_BYTES, _output_start(self._slots, number)
        return Slot(
            self._memory[header : header + _HEADER_BYTES], self._memory[output : output + _OUTPUT_BYTES]
        )

    def is_used(self, number: int) -> bool:
        """Whether that slot's job has printed, or reported progress."""
        header = _HEADERS_START + number * _HEADER_BYTES
        return self._map[header : header + _NUMBERS_BYTES] != _CLEAR

    def clear(self, number: int) -> None:
        header = _HEADERS_START + number * _HEADER_BYTES
        self._map[header : header + _NUMBERS_BYTES] = _CLEAR

    def release(self, number: int) -> None:
        """Gives back the memory of a slot's output, where the system can."""
        with suppress(AttributeError, OSError):
            self._map.madvise(mmap.MADV_REMOVE, _output_start(self._slots, number), _OUTPUT_BYTES)

    def stacks(self) -> str:
        """Where the worker's threads were when it crashed or was sent SIGTERM, as `faulthandler` wrote it."""
        return self._map[_PAGE : self._map.find(b"\0", _PAGE, _HEADERS_START)].decode(errors="replace")


class Slot:
    """One job's output and progress."""

    def __init__(self, header: memoryview, output: memoryview) -> None:
        self.numbers = header[:_NUMBERS_BYTES].cast("q")
        self._header, self._output = header, output
        self._adding = threading.RLock()

    def set_progress(self, done: float, total: float | None, message: str) -> None:
        total = math.nan if total is None else total
        _PROGRESS.pack_into(self._header, _NUMBERS_BYTES, done, total, message.encode(errors="replace"))
        self.numbers[PROGRESSED] += 1

    def progress(self) -> str | None:
        """As JSON."""
        if not self.numbers[PROGRESSED]:
            return None
        done, total, message = _PROGRESS.unpack(bytes(self._header[_NUMBERS_BYTES:]))
        return progress_json(done, total, message.decode(errors="ignore"))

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


def _output_start(slots: int, number: int) -> int:
    return _HEADERS_START + math.ceil(slots * _HEADER_BYTES / _PAGE) * _PAGE + number * _OUTPUT_BYTES
