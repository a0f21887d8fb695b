"""Wakes supervisors through one FIFO each. It only saves time: they also look ten times a second."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_REFRESH_S = 1


class Notifier:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pipes: list[int] = []
        self._refresh_at = 0.0
        self.own_fifo: Path | None = None  # A supervisor need not wake itself.

    def notify(self) -> None:
        if (now := time.monotonic()) > self._refresh_at:
            self.close()
            self._refresh_at = now + _REFRESH_S
            with suppress(OSError):
                for path in self._folder.iterdir():
                    if path.suffix == ".fifo" and path != self.own_fifo and path.is_fifo():
                        # Open for reading too, so that a listener's death raises no SIGPIPE here.
                        self._pipes.append(os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW))
        for pipe in self._pipes:
            try:  # noqa: SIM105 - this is on every enqueue's path, where `suppress` shows.
                os.write(pipe, b"!")
            except BlockingIOError:
                pass

    def close(self) -> None:
        while self._pipes:
            os.close(self._pipes.pop())
        self._refresh_at = 0.0


class FifoListener:
    def __init__(self, folder: Path, mode: int, data_version: Callable[[], int]) -> None:
        _remove_abandoned(folder)
        self.path = folder / f"{os.urandom(6).hex()}.fifo"
        self._in_use = os.open(self.path.with_suffix(".held"), os.O_CREAT | os.O_EXCL, mode)
        fcntl.flock(self._in_use, fcntl.LOCK_EX)
        os.mkfifo(self.path, 0o600)
        self._pipe = os.open(self.path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        os.fchmod(self._pipe, mode)
        self._data_version = data_version
        self._seen: int | None = None

    def fileno(self) -> int:
        return self._pipe

    def has_changes(self) -> bool:
        with suppress(BlockingIOError):
            os.read(self._pipe, 65536)
        before, self._seen = self._seen, self._data_version()
        return self._seen != before

    def close(self) -> None:
        _remove(self.path)
        os.close(self._pipe)
        os.close(self._in_use)


def _remove_abandoned(folder: Path) -> None:
    """Clears away the FIFOs of supervisors that were killed."""
    for path in folder.glob("*.fifo"):
        with suppress(OSError), path.with_suffix(".held").open() as in_use:
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(path)


def _remove(fifo: Path) -> None:
    fifo.unlink(missing_ok=True)
    fifo.with_suffix(".held").unlink(missing_ok=True)
