"""Ties the processes that jobs start to those jobs, in a worker that runs many at once."""

import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any

from qtop.engine.worker.concurrent_run import current_run
from qtop.engine.worker.stopping import Stopper

_POOLS = ("concurrent.futures", "multiprocessing")


def install_child_hooks(stopper: Stopper, on_spawn: Callable[[], None]) -> None:
    wait, kill, start = subprocess.Popen.wait, subprocess.Popen.kill, BaseProcess.start
    _keep_forks_from_starting_programs()

    @functools.wraps(wait)
    def wait_then_stop(process: Any, /, *args: Any, **options: Any) -> int:
        """The stop may have ended the program first, and the job must not go on to its next step."""
        status = wait(process, *args, **options)
        stopper.raise_if_stopping()
        return int(status)

    @functools.wraps(kill)
    def kill_patiently(process: Any, /) -> None:
        """At an exception `subprocess.run` kills its program, which has yet to clean up."""
        run = current_run.get()
        # Only a job that was blocking the loop already may go on blocking it.
        may_block = threading.current_thread() is not threading.main_thread() or _caller() == "subprocess"
        if run and may_block and not run.is_reported and stopper.is_stopping(run):
            with suppress(subprocess.TimeoutExpired):
                wait(process, max(0, min(run.options.kill_after, run.stop_by - monotonic())))
        kill(process)

    @functools.wraps(start)
    def start_for_job(process: Any, /) -> None:
        # A pool's processes may serve other jobs too.
        if (run := current_run.get()) and not _caller().startswith(_POOLS):
            on_spawn()
            start(process)
            run.streams.children.remember(process.pid)
        else:
            start(process)

    subprocess.Popen.wait = wait_then_stop  # type: ignore[assignment, method-assign]
    subprocess.Popen.kill = kill_patiently  # type: ignore[assignment, method-assign]
    BaseProcess.start = start_for_job  # type: ignore[assignment, method-assign]


def _caller() -> str:
    """The module that called the function that asks."""
    return str(sys._getframe(2).f_globals.get("__name__", ""))


def _keep_forks_from_starting_programs() -> None:
    """A fork on another thread would inherit the pipe on which `Popen` waits for its program to start."""
    initialise, lock = subprocess.Popen.__init__, threading.RLock()

    @functools.wraps(initialise)
    def initialise_alone(process: Any, /, *args: Any, **options: Any) -> None:
        with lock:
            initialise(process, *args, **options)

    subprocess.Popen.__init__ = initialise_alone  # type: ignore[assignment, method-assign]
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
