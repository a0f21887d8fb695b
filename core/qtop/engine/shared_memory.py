"""Memory that a worker shares with its supervisor. It costs no system call, and outlives a sudden death."""

import mmap
import os
import re
from typing import Final

# Indexes into `SharedMemory.numbers`.
POSITION: Final = 0  # In its batch, of the job that is running: every earlier one has ended.
STOP: Final = 1  # Set before a SIGTERM that means "stop this job" rather than "retire".
PRINTED: Final = 2  # How many bytes the running job has printed. The latest are in a ring.

# Values of STOP.
STOPPED: Final = 1
TIMED_OUT: Final = 2

_NUMBERS_BYTES = 3 * 8
_RING_BYTES = 160 * 1024
_STACKS_START = _NUMBERS_BYTES + _RING_BYTES
_RESERVED = _STACKS_START + 8 * 1024
_SIZE = _STACKS_START + 4 * 1024 * 1024  # For the stacks of many threads. It takes no room until written.
_PIECE_BYTES = 32 * 1024  # The most that is copied before PRINTED moves on.


def new_shared_file() -> int:
    """A descriptor for `SharedMemory`, to be passed to a worker."""
    import tempfile

    # A container with a read-only root often has nowhere else to write.
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        # Now, so that a full disk is an error and not a SIGBUS.
        file.write(bytes(_RESERVED))
        file.truncate(_SIZE)
        file.seek(_STACKS_START)  # Whatever is written to the descriptor goes there.
        return os.dup(file.fileno())


class SharedMemory:
    def __init__(self, file: int) -> None:
        self._map = mmap.mmap(file, _SIZE)
        memory = memoryview(self._map)
        self.numbers = memory[:_NUMBERS_BYTES].cast("q")
        self._ring = memory[_NUMBERS_BYTES:_STACKS_START]

    def add_output(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE_BYTES):
            piece, printed = data[start : start + _PIECE_BYTES], self.numbers[PRINTED]
            offset = printed % _RING_BYTES
            fits = min(len(piece), _RING_BYTES - offset)
            self._ring[offset : offset + fits] = piece[:fits]
            self._ring[: len(piece) - fits] = piece[fits:]
            self.numbers[PRINTED] = printed + len(piece)

    def stacks(self) -> str:
        """Where the worker's threads were when it crashed or was sent SIGTERM, as `faulthandler` wrote it."""
        return self._map[_STACKS_START : self._map.find(b"\0", _STACKS_START)].decode(errors="replace")

    def output(self) -> str:
        """The end of what the running job has printed. It may be read while the job prints more."""
        printed = self.numbers[PRINTED]
        if printed <= _RING_BYTES:
            data = bytes(self._ring[:printed])
        else:
            offset = printed % _RING_BYTES
            data = bytes(self._ring[offset:]) + bytes(self._ring[:offset])
        first_intact = self.numbers[PRINTED] + _PIECE_BYTES - _RING_BYTES
        if first_intact > 0:
            # The first line that is left may start inside a secret, so it goes, unless it is the only one.
            data = re.sub(
                rb"\A[^\r\n]*[\r\n](?=.)", b"", data[first_intact - (printed - len(data)) :], flags=re.S
            )
        return data.decode(errors="replace")
