"""Ends all that a job started, in the same way whoever asks: a supervisor, its watchdog or a worker.

Each worker leads a session. Whatever its jobs start stays in that session, in whichever process group,
unless it leaves on purpose as a daemon does.
"""

import os
import signal
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

WORKER_VARIABLE = "QTOP_WORKER"  # Holds the random end of the worker's id, in it and in all that it starts.
CHECK_EVERY_S = 0.02
# For one's own SIGTERM to arrive, when every process on the host is being sent one.
SIGTERM_SPREAD_S = 1
# These run a command in a new session and wait for it. It is still the job's, and no daemon.
_SESSION_STARTERS = ("su", "runuser", "sudo", "script", "setsid")
# At SIGTERM these would kill their command after two seconds. It gets a SIGTERM of its own instead.
_IMPATIENT = ("su", "runuser")
_DYING_S = 3
_OVERDUE_CHECK_S = 1


def processes_in(sessions: Collection[int]) -> dict[int, psutil.Process]:
    """Those that still run, by id."""
    running = {}
    for pid in psutil.pids():
        try:
            if pid and os.getsid(pid) in sessions:
                process = psutil.Process(pid)
                # A zombie's other threads may still be running.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    running[pid] = process
        except (OSError, psutil.Error):
            continue
    return running


def by_group(sessions: Collection[int], spared_group: int | None = None) -> dict[int, list[psutil.Process]]:
    groups: dict[int, list[psutil.Process]] = {}
    for pid, process in processes_in(sessions).items():
        with suppress(OSError):
            if (group := os.getpgid(pid)) != spared_group:
                groups.setdefault(group, []).append(process)
    return groups


def name_of(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return os.fsencode(process.name()).decode(errors="replace")  # The kernel cuts it at any byte.
    return "?"


def signal_session(session: int, number: int) -> None:
    _signal(by_group(_with_inner_sessions(session)), number)


def belongs_to(session: int, worker: str) -> bool:
    """Whether the session is still that worker's, and not a later one that was given the same number."""
    for process in processes_in([session]).values():
        with suppress(psutil.Error):
            if process.environ().get(WORKER_VARIABLE) == worker.rpartition(":")[2]:
                return True
    return False


class Termination:
    """SIGTERM now, and SIGKILL for whatever is left after `kill_after`. Ask `is_complete` until it is."""

    def __init__(self, session: int, kill_after: float, spared_group: int | None = None) -> None:
        self.check_at = 0.0  # To ask sooner is no use.
        self._sessions, self._spared_group = _with_inner_sessions(session), spared_group
        self._kill_at = time.monotonic() + kill_after
        groups = self.remaining()
        for group, members in groups.items():
            _send_sigterm(group, members)
        _signal(groups, signal.SIGCONT)  # A stopped process could not clean up.

    @property
    def is_overdue(self) -> bool:
        """Something has outlived SIGKILL: it is another user's, or waits on a disk or a network mount."""
        return time.monotonic() > self._kill_at + _DYING_S

    def remaining(self) -> dict[int, list[psutil.Process]]:
        return by_group(self._sessions, self._spared_group)

    def is_complete(self) -> bool:
        if time.monotonic() < self.check_at:
            return False
        # Twice, because a process may fork and exit while the others are being listed.
        groups = self.remaining() or self.remaining()
        if time.monotonic() >= self._kill_at:
            _signal(groups, signal.SIGKILL)
        if groups:
            self.check_at = time.monotonic() + (_OVERDUE_CHECK_S if self.is_overdue else CHECK_EVERY_S)
        return not groups


def _with_inner_sessions(session: int) -> set[int]:
    sessions, new = set[int](), {session}
    while new:
        sessions |= new
        parents = [each for each in processes_in(new).values() if name_of(each) in _SESSION_STARTERS]
        new = set()
        for parent in parents:
            with suppress(OSError, psutil.Error):
                new |= {os.getsid(child.pid) for child in parent.children()} - sessions
    return sessions


def _send_sigterm(group: int, members: list[psutil.Process]) -> None:
    patient = [each for each in members if name_of(each) not in _IMPATIENT] if os.geteuid() == 0 else members
    if len(patient) == len(members):
        _signal([group], signal.SIGTERM)  # As one, which also reaches a process that is just being forked.
        return
    for process in patient:
        with suppress(psutil.Error):
            process.terminate()


def _signal(groups: Iterable[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
