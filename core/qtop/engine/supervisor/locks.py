"""Lock files in the store's lock folder. The kernel frees a lock when its last holder is gone."""

import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Literal

from qtop.errors import Refused


class Lock:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self.descriptor = path, descriptor

    def close(self) -> None:
        """The file stays, as a sign that its holder was on this host."""
        os.close(self.descriptor)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self.close()


class LockFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, name: str, timeout_s: float) -> Lock | None:
        """None if another process holds it."""
        path, give_up_at = self._path(name), time.monotonic() + timeout_s
        while True:
            try:
                if lock := _try_lock(path, os.O_CREAT):
                    return lock
            except OSError as error:
                raise Refused(f"Cannot open {path}: {error.strerror}.") from None
            if time.monotonic() > give_up_at:
                return None
            time.sleep(0.02)

    def state_of(self, name: str) -> Literal["held", "released", "unknown"]:
        """Unknown if it was never taken on this host."""
        try:
            lock = _try_lock(self._path(name), 0)
        except OSError:
            return "unknown"
        if lock is None:
            return "held"
        lock.close()
        return "released"

    def remove_released(self, kept: Iterable[str]) -> None:
        for path in set(self._folder.glob("*.lock")).difference(map(self._path, kept)):
            with suppress(OSError):
                if lock := _try_lock(path, 0):
                    lock.remove()

    def _path(self, name: str) -> Path:
        return self._folder / f"{blake2b(os.fsencode(name), digest_size=8).hexdigest()}.lock"


def _try_lock(path: Path, flags: int) -> Lock | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | flags, 0o644)
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink:  # Its last holder may have removed it meanwhile.
            return Lock(path, descriptor)
    os.close(descriptor)
    return None
