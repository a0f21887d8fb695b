"""A task's return value is ignored, unless it stands for work that is still to be done."""

import inspect
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

# One for the worker's life, so that async tasks can share clients and pools.
_loop: "asyncio.AbstractEventLoop | None" = None


def complete(result: object) -> None:
    """A decorator can hide that a function is async or a generator, and then returns its body unstarted."""
    while result is not None:
        futures = sys.modules.get("concurrent.futures")
        if inspect.isawaitable(result):
            result = _await(result)
        elif inspect.isasyncgen(result):
            result = _exhaust(result)
        elif inspect.isgenerator(result):
            deque(result, maxlen=0)
            return
        elif futures and isinstance(result, futures.Future):
            result = result.result()
        else:
            return


async def _exhaust(generator: AsyncIterator[object]) -> None:
    async for _ in generator:
        pass


def _await(awaitable: Awaitable[object]) -> object:
    import asyncio

    global _loop
    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    asyncio.set_event_loop(_loop)  # Each time, because a job that calls asyncio.run() unsets it.
    task = asyncio.ensure_future(awaitable, loop=_loop)
    try:
        return _loop.run_until_complete(task)
    except BaseException:
        if task.done():
            raise
    # The worker was interrupted in the loop, not in the task. Cancelling runs the task's clean-up.
    task.cancel()
    return _loop.run_until_complete(task)
