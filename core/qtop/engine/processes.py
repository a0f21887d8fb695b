"""Ends all that a job started, in the same way whoever asks: a supervisor, its watchdog or a worker.

Each worker leads a session. Whatever its jobs start stays in that session, in whichever process group,
unless it leaves on purpose as a daemon does.
"""

import os
import signal
import time
from contextlib import suppress

import psutil

WORKER_VARIABLE = "QTOP_WORKER"  # Holds the random end of the worker's id, in it and in all that it starts.
CHECK_EVERY_S = 0.02


def groups_in(session: int, spared_group: int | None = None) -> set[int]:
    """The process groups in which anything still runs."""
    groups = set()
    for process in _members(session):
        with suppress(OSError, psutil.Error):
            # A zombie's other threads may still be running.
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                groups.add(os.getpgid(process.pid))
    return groups - {spared_group}


def signal_session(session: int, number: int) -> None:
    _signal(groups_in(session), number)


def belongs_to(session: int, worker: str) -> bool:
    """Whether the session is still that worker's, and not a later one that was given the same number."""
    for process in _members(session):
        with suppress(psutil.Error):
            if process.environ().get(WORKER_VARIABLE) == worker.rpartition(":")[2]:
                return True
    return False


class Termination:
    """SIGTERM now, and SIGKILL for whatever is left after `kill_after`. Ask `is_complete` until it is."""

    def __init__(self, session: int, kill_after: float, spared_group: int | None = None) -> None:
        self._session, self._spared_group = session, spared_group
        self._kill_at = time.monotonic() + kill_after
        groups = groups_in(session, spared_group)
        _signal(groups, signal.SIGTERM)
        _signal(groups, signal.SIGCONT)  # A stopped process could not clean up.

    def is_complete(self) -> bool:
        # Twice, because a process may fork and exit while the others are being listed.
        groups = groups_in(self._session, self._spared_group) or groups_in(self._session, self._spared_group)
        if time.monotonic() >= self._kill_at:
            _signal(groups, signal.SIGKILL)
        return not groups


def _members(session: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        try:
            if pid and os.getsid(pid) == session:
                members.append(psutil.Process(pid))
        except (OSError, psutil.Error):
            continue
    return members


def _signal(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
