"""What keeps a supervisor safe to start from cron, as root, and to kill."""

import fcntl
import grp
import os
import pwd
import stat
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from qtop.errors import Refused

# Reads the current process groups, a line at a time. When its supervisor is gone, it kills the last it read.
_WATCHDOG = 'while read -r line; do groups=$line; done; for g in $groups; do kill -s KILL -- "-$g"; done'


class Watchdog:
    """Ends the workers and their jobs if the supervisor dies, even by SIGKILL, whatever they are doing."""

    def __init__(self, held_lock: int | None) -> None:
        # It shares the lock, so that no successor starts while a worker is left.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[] if held_lock is None else [held_lock],
            start_new_session=True,
            env={},
        )
        self.pid = self._process.pid

    def watch(self, groups: Iterable[int]) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{' '.join(map(str, groups))}\n".encode())

    def close(self) -> None:
        self._process.communicate()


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


def refuse_exposed_settings(files: Iterable[Path]) -> None:
    """Whoever can write the settings can run commands as this user."""
    for file in files:
        for path in dict.fromkeys((file, file.parent, file.resolve().parent)):
            status = path.stat()
            if status.st_uid not in (0, os.geteuid()):
                remedy = f"chown {os.geteuid()} {path}"
            elif _others_can_write(status):
                remedy = f"chmod go-w {path}"
            else:
                continue
            raise Refused(f"Other users can change {file}, and so run commands as this one. Run: {remedy}")


def _others_can_write(status: os.stat_result) -> bool:
    if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX:
        return False
    return bool(
        status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_own_group(status))
    )


def _is_own_group(status: os.stat_result) -> bool:
    """Many systems give each user a group of one, and a umask that lets it write."""
    with suppress(KeyError):
        group = grp.getgrgid(status.st_gid)
        return group.gr_name == pwd.getpwuid(status.st_uid).pw_name and not group.gr_mem
    return False
