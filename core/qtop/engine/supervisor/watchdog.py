"""Ends the workers and their jobs if the supervisor dies, even by SIGKILL.

While the supervisor lives, the watchdog is only a shell that waits. It then runs this module.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

from qtop.engine.processes import CHECK_EVERY_S, Termination
from qtop.engine.supervisor.releases import Releases

# Each line lists every SESSION:KILL_AFTER. Nothing here says "qtop", so `pkill -f qtop` spares it.
_WAIT = """trap '' TERM INT HUP
while read -r line; do sessions=$line; done
[ -z "$sessions" ] || exec "$PYTHON" -P -m "$MODULE" $sessions"""


class Watchdog:
    def __init__(self, releases: Releases) -> None:
        self._releases = releases
        self._kill_after: dict[int, float] = {}  # By session.
        self._lock: int | None = None
        self._process = self._start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def restart(self, lock: int | None = None) -> None:
        """It holds `lock` until the last worker is gone, which is how other supervisors can tell."""
        self._lock = self._lock if lock is None else lock
        old, self._process = self._process, self._start()
        self._send()
        old.kill()
        old.communicate()

    def watch(self, session: int, kill_after: float) -> None:
        if self._kill_after.get(session) != kill_after:
            self._kill_after[session] = kill_after
            self._send()

    def forget(self, session: int) -> None:
        del self._kill_after[session]
        self._send()

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        if not self._kill_after:
            self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["/bin/sh", "-c", _WAIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[] if self._lock is None else [self._lock],
            cwd="/",
            env=os.environ
            | self._releases.environment()
            | {"PYTHON": self._releases.python(), "MODULE": __name__},
            start_new_session=True,
        )

    def _send(self) -> None:
        assert self._process.stdin
        line = " ".join(f"{session}:{seconds}" for session, seconds in self._kill_after.items())
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())


if __name__ == "__main__":
    pairs = (each.split(":") for each in sys.argv[1:])
    terminations = [Termination(int(session), float(seconds)) for session, seconds in pairs]
    while terminations := [each for each in terminations if not each.is_complete()]:
        time.sleep(CHECK_EVERY_S)
