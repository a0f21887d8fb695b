"""The threads on which plain tasks run, and a way to interrupt one."""

import ctypes
import threading
from collections.abc import Callable
from queue import SimpleQueue

from qtop.engine.worker.background import in_background
from qtop.engine.worker.concurrent_run import ConcurrentRun
from qtop.engine.worker.errors import Interrupted


class Threads:
    """As many as have been needed at once. They are daemons, so none can keep the worker alive."""

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._interrupting = threading.Lock()

    def submit(self, work: Callable[[], object]) -> None:
        """Raises RuntimeError if the system allows no more threads."""
        if not self._idle.acquire(blocking=False):
            in_background(self._serve)
        self._work.put(work)

    def call(self, run: ConcurrentRun, job_code: Callable[[], object]) -> object:
        """On one of these threads. Only within it can `interrupt` raise, and only once."""
        try:
            with self._interrupting:
                run.thread = threading.get_ident()
            if run.must_stop:
                raise Interrupted
            return job_code()
        finally:
            with self._interrupting:
                run.thread = None
                if run.must_stop:
                    _raise_in(threading.get_ident(), None)

    def interrupt(self, run: ConcurrentRun) -> None:
        """Python raises it between two of the thread's instructions, so not within a blocking call."""
        with self._interrupting:
            if run.thread is not None and run.mark_interrupted(run.thread):
                _raise_in(run.thread, Interrupted)

    def _serve(self) -> None:
        while True:
            self._work.get()()
            self._idle.release()


def _raise_in(thread: int, kind: type[BaseException] | None) -> None:
    """None withdraws one that is still to be raised."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), kind and ctypes.py_object(kind))
