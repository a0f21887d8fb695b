"""The event loop of a worker that runs one job at a time."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from qtop.stores.records import ClaimedJob

if TYPE_CHECKING:
    import asyncio

_CANCELLING_S = 5


class SerialLoop:
    def __init__(self) -> None:
        # One for the worker's life, so that async tasks can share clients and pools.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._last_async_job: ClaimedJob | None = None
        self._earlier_tasks: set[asyncio.Task[Any]] = set()  # On the loop before that job.

    def cancel_leftovers(self, job: ClaimedJob) -> bool:
        """Such as the siblings in a `gather` that failed.

        Returns whether there were any. One may have served a client that later jobs would use.
        """
        if job is not self._last_async_job or self._loop is None:
            return False
        import asyncio

        if not (tasks := asyncio.all_tasks(self._loop) - self._earlier_tasks):
            return False
        with suppress(BaseException):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=_CANCELLING_S))
        return True

    def wait(self, job: ClaimedJob, awaitable: Awaitable[object]) -> object:
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        if job is not self._last_async_job:
            self._last_async_job, self._earlier_tasks = job, asyncio.all_tasks(self._loop)
        asyncio.set_event_loop(self._loop)  # Each time, because a job that calls asyncio.run() unsets it.
        task = asyncio.ensure_future(awaitable, loop=self._loop)
        try:
            return self._loop.run_until_complete(task)
        except BaseException:
            if task.done():
                raise
        # The worker was interrupted in the loop, not in the task. Cancelling runs the task's clean-up.
        task.cancel()
        return self._loop.run_until_complete(task)
