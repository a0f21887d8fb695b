"""Ends the processes of one job, and leaves its neighbours' alone."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from qtop.engine.processes import CHECK_EVERY_S, processes_in
from qtop.engine.worker.concurrent_run import ConcurrentRun

_SETTLING_S = 0.2  # For a neighbour to record a process that it has just started.


def family_of(run: ConcurrentRun) -> list[psutil.Process]:
    """The programs that it started with `subprocess` and that still run, with their descendants."""
    family = []
    for child in list(run.streams.children.processes) if run.has_streams else ():
        with suppress(psutil.Error):
            if child.is_running() and child.ppid() == os.getpid():
                family += [child, *child.children(recursive=True)]
    return [each for each in family if _is_running(each) and not _is_daemon(each)]


def end_processes(processes: list[psutil.Process], kill_after: float, *, signals: bool = True) -> None:
    """SIGTERM, then SIGKILL. It returns once they are gone, or have been sent that."""
    _signal(processes if signals else [], signal.SIGTERM)
    give_up_at = time.monotonic() + kill_after
    while (processes := list(filter(_is_running, processes))) and time.monotonic() < give_up_at:
        time.sleep(CHECK_EVERY_S)
    _signal(processes, signal.SIGKILL)


def has_strays(
    run: ConcurrentRun, neighbours: Callable[[], Iterable[ConcurrentRun]], patience_s: float
) -> bool:
    """Whether a process that may be this job's is left. One that has lost its parent cannot be traced."""

    def untraced() -> set[int]:
        """Looked for afresh each time, since one that is cleaning up may start another."""
        found = processes_in([os.getsid(0)]).keys() - (run.earlier_processes or set())
        others = (other for other in neighbours() if found and other is not run)
        return found - {each.pid for other in others for each in family_of(other)}

    give_up_at = time.monotonic() + max(_SETTLING_S, patience_s)
    before: set[int] = set()
    while strays := untraced():
        if before and time.monotonic() >= give_up_at:
            return bool(strays & before)  # One that is seen only once may be a neighbour's.
        before = strays
        time.sleep(CHECK_EVERY_S)
    return False


def _is_daemon(process: psutil.Process) -> bool:
    with suppress(OSError):
        return os.getsid(process.pid) != os.getsid(0)
    return False


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
