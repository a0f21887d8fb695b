"""Leaves no worker behind a killed supervisor."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress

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
