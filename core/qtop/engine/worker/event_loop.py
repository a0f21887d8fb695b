"""The event loop that a worker's async jobs share: how long it is blocked, and whose its tasks are."""

import asyncio
import logging
import signal
import sys
import threading
from collections.abc import Awaitable
from concurrent.futures import wait
from time import monotonic
from types import FrameType
from typing import Any

from qtop.engine.worker.concurrent_run import ConcurrentRun, current_run
from qtop.engine.worker.errors import LOGGER

_TICK_S = 0.2
_BLOCKED_AFTER_S = 0.5
_NOTABLE_BLOCK_S = 2
_INTERRUPTIBLE_EVERY_S = 0.05


class EventLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(self._new_task)
        asyncio.set_event_loop(self.loop)
        self.blocked_s = 0.0  # In all, up to the last tick.
        self._tick_due_at = monotonic()
        self._is_done = False
        self._is_being_probed = threading.Lock()

    @property
    def blocked_until_now_s(self) -> float:
        return self.blocked_s + max(0, monotonic() - self._tick_due_at - _TICK_S)

    def run(self) -> None:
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

    def signal_if_blocked(self, number: int) -> None:
        """Sends it to the loop's thread, again and again, until the loop has had a turn."""
        if not self._is_being_probed.acquire(blocking=False):
            return
        has_turned = threading.Event()

        def on_turn() -> None:
            self._is_being_probed.release()
            has_turned.set()

        def keep_signalling() -> None:
            while not has_turned.wait(_BLOCKED_AFTER_S):
                signal.pthread_kill(threading.main_thread().ident or 0, number)

        threading.Thread(target=keep_signalling, name="qtop-probe", daemon=True).start()
        self.loop.call_soon_threadsafe(on_turn)

    def wait(self, awaitable: Awaitable[object]) -> object:
        """From a job's thread."""

        async def awaited() -> object:
            if (run := current_run.get()) and (task := asyncio.current_task()):
                _adopt(run, task)
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(awaited(), self.loop)
        while not wait([future], _INTERRUPTIBLE_EVERY_S).done:
            pass
        return future.result()

    async def cancel_leftovers(self, run: ConcurrentRun) -> bool:
        """Such as the siblings in a `gather` that failed. False if some would not end."""
        if not (tasks := set(run.started_tasks or ()) - {asyncio.current_task()}):
            return True
        for task in tasks:
            task.cancel()
        return not (await asyncio.wait(tasks, timeout=run.options.kill_after))[1]

    def _tick(self) -> None:
        before, self.blocked_s = self.blocked_s, self.blocked_until_now_s
        if (blocked_s := self.blocked_s - before) > _NOTABLE_BLOCK_S:
            advice = "An async task that blocks, or computes for long, should be a plain one."
            logging.getLogger(LOGGER).warning("The event loop was held up for %.0fs. %s", blocked_s, advice)
        self._tick_due_at = monotonic() + _TICK_S
        self.loop.call_later(_TICK_S, self._tick)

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
