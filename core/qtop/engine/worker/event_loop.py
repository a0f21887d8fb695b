"""The event loop that a worker's async jobs share: how long it is blocked, and whose its tasks are."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic
from types import FrameType
from typing import Any

from qtop.engine.worker.concurrent_run import ConcurrentRun, current_run
from qtop.engine.worker.stalls import TICK_S, Stalls

_SPARE_THREADS = 32
_INTERRUPTIBLE_EVERY_S = 0.05


class EventLoop:
    def __init__(self, concurrency: int) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(self._new_task)
        self._run_in_executor = self.loop.run_in_executor
        self.loop.run_in_executor = self._run_in_jobs_thread  # type: ignore[method-assign, assignment]
        # Python's own has so few threads that jobs would time out while they waited for one.
        self.loop.set_default_executor(ThreadPoolExecutor(concurrency + _SPARE_THREADS, "asyncio"))
        self.stalls = Stalls()
        self._is_done = False

    def run(self) -> None:
        asyncio.set_event_loop(self.loop)
        self.loop.call_soon(self._tick)
        while not self._is_done:
            # A job may stop the loop, or raise SystemExit in a task of its own.
            try:
                self.loop.run_forever()
            except BaseException:
                if self.loop.is_closed():
                    raise

    def stop(self) -> None:
        self._is_done = True
        self.loop.call_soon_threadsafe(self.loop.stop)

    def wait(self, awaitable: Awaitable[object]) -> object:
        """From a job's thread."""
        is_waiting = True

        async def awaited() -> object:
            if (run := current_run.get()) and (task := asyncio.current_task()):
                _adopt(run, task)
            if is_waiting:
                return await awaitable
            # The job was stopped while the loop was blocked, and its lock may be free by now.
            return awaitable.close() if asyncio.iscoroutine(awaitable) else None

        try:
            future = asyncio.run_coroutine_threadsafe(awaited(), self.loop)
            while not wait([future], _INTERRUPTIBLE_EVERY_S).done:
                pass
        finally:
            is_waiting = False
        return future.result()

    async def cancel_leftovers(self, run: ConcurrentRun) -> bool:
        """Such as the siblings in a `gather` that failed. False if one, or a thread, would not end."""
        give_up_at = monotonic() + run.options.kill_after
        if tasks := set(run.started_tasks or ()) - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=run.options.kill_after)
        if run.busy_threads is not None and run.must_stop:
            await asyncio.sleep(_INTERRUPTIBLE_EVERY_S)  # One may have been just about to begin.
        while run.busy_threads and monotonic() < give_up_at:
            await asyncio.sleep(_INTERRUPTIBLE_EVERY_S)
        return not run.busy_threads and all(task.done() for task in tasks)

    def _run_in_jobs_thread(self, executor: Any, function: Callable[..., Any], *args: Any) -> Any:
        """To cancel what awaits a thread does not stop the thread, so a job's threads are counted."""
        run = current_run.get()
        if run is None or not (executor is None or isinstance(executor, ThreadPoolExecutor)):
            return self._run_in_executor(executor, function, *args)
        if (threads := run.busy_threads) is None:
            threads = run.busy_threads = set()

        def counted() -> Any:
            threads.add(thread := threading.get_ident())
            try:
                return function(*args)
            finally:
                threads.discard(thread)

        return self._run_in_executor(executor, counted)

    def _tick(self) -> None:
        self.stalls.tick()
        self.loop.call_later(TICK_S, self._tick)

    @staticmethod
    def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if (run := current_run.get()) and not _is_for_a_library(sys._getframe(1), run):
            _adopt(run, task)
        return task


def _adopt(run: ConcurrentRun, task: "asyncio.Task[Any]") -> None:
    if run.started_tasks is None:
        run.started_tasks = set()
    run.started_tasks.add(task)
    task.add_done_callback(run.started_tasks.discard)


def _is_for_a_library(frame: FrameType | None, run: ConcurrentRun) -> bool:
    """A pool or a client starts its tasks in whichever job first uses it, and other jobs need them."""
    while frame and frame.f_globals.get("__name__", "").startswith("asyncio."):
        frame = frame.f_back
    if frame is None or "-packages/" not in frame.f_code.co_filename:
        return False
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] != run.package)
