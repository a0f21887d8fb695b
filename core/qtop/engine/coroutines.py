"""Runs async tasks on one event loop for the worker's life, so that they can share clients and pools."""

import asyncio
import functools
from collections.abc import Coroutine
from typing import Any


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> None:
    task = _loop().create_task(coroutine)
    try:
        _loop().run_until_complete(task)
    except BaseException:
        if task.done():
            raise
    else:
        return
    # The worker was interrupted in the loop, not in the task. Cancelling runs the task's clean-up.
    task.cancel()
    _loop().run_until_complete(task)
