"""The event loop that a worker's async jobs share: how long it is blocked, and whose its tasks are."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic
from types import FrameType
from typing import Any

from qtop.engine.worker import origins
from qtop.engine.worker.cancelling import cancel_all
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
        origins.report_errors_in_their_context(self.loop)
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

        async def awaited() -> object:
            run, task = current_run.get(), asyncio.current_task()
            assert run and task
            _adopt(run, task)
            if run.must_stop:  # It was stopped first, and its lock may be free by now.
                if asyncio.iscoroutine(awaitable):
                    awaitable.close()
                raise asyncio.CancelledError
            run.task, run.is_on_loop = task, True
            try:
                return await awaitable
            finally:
                run.is_on_loop = False

        future = asyncio.run_coroutine_threadsafe(awaited(), self.loop)
        while not wait([future], _INTERRUPTIBLE_EVERY_S).done:
            pass
        return future.result()

    async def cancel_leftovers(self, run: ConcurrentRun) -> bool:
        """Such as the siblings in a `gather` that failed. False if one, or a thread, would not end."""
        give_up_at = monotonic() + run.options.kill_after
        have_ended = not run.started_tasks or await cancel_all(run.started_tasks.copy, give_up_at)
        if run.busy_threads is not None and run.must_stop:
            await asyncio.sleep(_INTERRUPTIBLE_EVERY_S)  # One may have been just about to begin.
        while run.busy_threads and monotonic() < give_up_at:
            await asyncio.sleep(_INTERRUPTIBLE_EVERY_S)
        return have_ended and not run.busy_threads

    def _run_in_jobs_thread(self, executor: Any, function: Callable[..., Any], *args: Any) -> Any:
        """A thread runs on when the task that awaits it is cancelled, so a job's threads are tracked."""
        run = current_run.get()
        if run is None or not (executor is None or isinstance(executor, ThreadPoolExecutor)):
            return self._run_in_executor(executor, function, *args)
        if (threads := run.busy_threads) is None:
            threads = run.busy_threads = set()
        is_clean_up = threading.get_ident() in run.interrupted_threads

        def counted() -> Any:
            threads.add(thread := threading.get_ident())
            if is_clean_up:
                run.mark_interrupted(thread)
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
    while frame and frame.f_globals.get("__name__", "").startswith(("asyncio.", origins.__name__)):
        frame = frame.f_back
    if frame is None or "-packages/" not in frame.f_code.co_filename:
        return False
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] != run.package)
