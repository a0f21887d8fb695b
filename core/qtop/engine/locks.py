"""Lock files, by which a host runs only one supervisor of each name."""

import fcntl
import os
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from qtop.errors import Refused


def take_lock(folder: Path, name: str, patience_s: float) -> int | None:
    """A file that stays locked until it is closed; None if another process holds the lock."""
    path = folder / f"{blake2b(os.fsencode(name), digest_size=8).hexdigest()}.lock"
    try:
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    except OSError as error:
        raise Refused(f"Cannot open {path}: {error.strerror}.") from None
    give_up_at = time.monotonic() + patience_s
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        if time.monotonic() > give_up_at:
            os.close(file)
            return None
        time.sleep(0.02)
