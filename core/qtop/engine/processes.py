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
_DYING_S = 3
_OVERDUE_CHECK_S = 1


def groups_in(session: int, spared_group: int | None = None) -> set[int]:
    """The process groups in which anything still runs."""
    groups = set()
    for pid in processes_in(session):
        with suppress(OSError):
            groups.add(os.getpgid(pid))
    return groups - {spared_group}


def processes_in(session: int) -> set[int]:
    """Those that still run."""
    running = set()
    for process in _members(session):
        with suppress(psutil.Error):
            # A zombie's other threads may still be running.
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                running.add(process.pid)
    return running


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
        self.check_at = 0.0  # To ask sooner is no use.
        self._kill_at = time.monotonic() + kill_after
        groups = groups_in(session, spared_group)
        _signal(groups, signal.SIGTERM)
        _signal(groups, signal.SIGCONT)  # A stopped process could not clean up.

    @property
    def is_overdue(self) -> bool:
        """Something has outlived SIGKILL: it is another user's, or waits on a disk or a network mount."""
        return time.monotonic() > self._kill_at + _DYING_S

    def is_complete(self) -> bool:
        if time.monotonic() < self.check_at:
            return False
        # Twice, because a process may fork and exit while the others are being listed.
        groups = groups_in(self._session, self._spared_group) or groups_in(self._session, self._spared_group)
        if time.monotonic() >= self._kill_at:
            _signal(groups, signal.SIGKILL)
        if groups:
            self.check_at = time.monotonic() + (_OVERDUE_CHECK_S if self.is_overdue else CHECK_EVERY_S)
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
