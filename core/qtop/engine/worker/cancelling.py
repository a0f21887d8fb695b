"""Ends the asyncio tasks that a job has left."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any


async def cancel_all(find: Callable[[], set[asyncio.Task[Any]]], give_up_at: float) -> bool:
    """Also those that their clean-up starts. False if one would not end."""
    while tasks := {each for each in find() if not each.done()} - {asyncio.current_task()}:
        for task in tasks:
            if not task.cancelling():  # A second cancel would cut its clean-up short.
                task.cancel()
        await asyncio.wait(tasks, timeout=max(0, give_up_at - monotonic()))
        if monotonic() >= give_up_at:
            return all(each.done() or each is asyncio.current_task() for each in find())
    return True
