"""The event loop of a worker that runs one job at a time."""

from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from qtop.engine.worker.job_run import JobRun
from qtop.engine.worker.origins import report_errors_in_their_context, task_origin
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
        if job is not self._last_async_job or self._loop is None or not self._new_tasks():
            return False
        from qtop.engine.worker.cancelling import cancel_all

        with suppress(BaseException):
            self._loop.run_until_complete(cancel_all(self._new_tasks, monotonic() + _CANCELLING_S))
        return True

    def wait(self, run: JobRun, awaitable: Awaitable[object]) -> object:
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
            report_errors_in_their_context(self._loop)
        if run.job is not self._last_async_job:
            self._last_async_job, self._earlier_tasks = run.job, asyncio.all_tasks(self._loop)
        asyncio.set_event_loop(self._loop)  # Each time, because a job that calls asyncio.run() unsets it.
        task_origin.set(run)
        # The usual case skips two layers of calls.
        start: Any = asyncio.Task if type(awaitable) is CoroutineType else asyncio.ensure_future
        task = start(awaitable, loop=self._loop)
        try:
            return self._loop.run_until_complete(task)
        except BaseException:
            if task.done():
                raise
        # The worker was interrupted in the loop, not in the task. Cancelling runs the task's clean-up.
        task.cancel()
        return self._loop.run_until_complete(task)

    def _new_tasks(self) -> "set[asyncio.Task[Any]]":
        import asyncio

        return asyncio.all_tasks(self._loop) - self._earlier_tasks
