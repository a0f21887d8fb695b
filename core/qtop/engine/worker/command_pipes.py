"""A command's stdout and stderr. Its processes can always print, even once the worker stops reading."""

import os
import selectors
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from qtop.engine.processes import CHECK_EVERY_S
from qtop.engine.shared_memory import Slot
from qtop.engine.worker.child_output import start_standby_reader

_KEPT_STDERR_BYTES = 64 * 1024
_READ_BYTES = 1024 * 1024


class CommandPipes:
    def __init__(self, slot: Slot) -> None:
        self.stderr = b""
        self._slot = slot
        self._selector = selectors.DefaultSelector()
        self._standby: subprocess.Popen[bytes] | None = None
        self._stderr_end = -1

    def __enter__(self) -> "CommandPipes":
        return self

    def __exit__(self, *raised: object) -> None:
        if self._standby and self._standby.stdin:
            if not self.are_open:
                self._standby.kill()
                self._standby.wait()
            self._standby.stdin.close()
        for descriptor in list(self._selector.get_map()):
            os.close(descriptor)  # type: ignore[arg-type]
        self._selector.close()

    @property
    def are_open(self) -> bool:
        return bool(self._selector.get_map())

    def start(self, command: list[str], options: dict[str, Any]) -> subprocess.Popen[bytes]:
        with ExitStack() as writing_ends:
            ours, theirs = [], []
            for _ in range(2):
                reading, writing = os.pipe()
                self._selector.register(reading, selectors.EVENT_READ)
                writing_ends.callback(os.close, writing)
                if "user" in options:
                    os.fchown(writing, options["user"], -1)  # Or it could not open /dev/stderr.
                ours.append(reading)
                theirs.append(writing)
            self._stderr_end = ours[1]
            self._standby = start_standby_reader(*ours)
            # In a group of its own, so that a script's `kill 0` does not reach the worker.
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=theirs[0],
                stderr=theirs[1],
                process_group=0,
                **options,
            )

    def read(self, timeout_s: float) -> None:
        for key, _ in self._selector.select(timeout_s):
            if not (data := os.read(key.fd, _READ_BYTES)):
                self._selector.unregister(key.fd)
                os.close(key.fd)
            elif key.fd == self._stderr_end:
                self.stderr = (self.stderr + data)[-_KEPT_STDERR_BYTES:]
            self._slot.add_output(data)

    def read_until(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        give_up_at = time.monotonic() + timeout_s
        while not (is_met := condition()) and time.monotonic() < give_up_at:
            check_at = time.monotonic() + CHECK_EVERY_S
            while (left_s := check_at - time.monotonic()) > 0:
                self.read(left_s)
        return is_met

    def read_the_rest(self) -> None:
        """A daemon may hold them open, so only twice: one read empties a pipe, and one finds its end."""
        for _ in range(2):
            self.read(0)
