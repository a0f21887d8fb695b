"""A Python task as it is called for a job: with typed arguments, within its hooks, and to its very end."""

import inspect
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from qtop.engine import payloads
from qtop.engine.api import Hook, Task
from qtop.engine.current import Fail, current_job
from qtop.errors import BadInput
from qtop.stores.records import JobOptions

Wait = Callable[[Awaitable[object]], object]  # Runs it to its end, from code that is not async.


def is_async(task: Task[..., Any]) -> bool:
    return inspect.iscoroutinefunction(task.function)


def callable_for(task: Task[..., Any], enqueued: JobOptions, wait: Wait) -> Callable[..., Any]:
    """It takes the stored arguments. If the job keeps its result, what it comes to is that as JSON."""
    function = task.parameters.caller(task.types.taking_json() if enqueued.typed else task.function, enqueued)
    if not (hooks := task.engine.hooks) and not enqueued.result:
        return function

    def stored(result: object) -> str | None:
        try:
            return (
                payloads.encode_result(task.name, task.types.result_to_json(result))
                if enqueued.result
                else None
            )
        except BadInput as error:
            raise Fail(str(error)) from None  # Its work is done, so it must not run again.

    def call(*args: Any, **kwargs: Any) -> str | None:
        with _within(hooks):
            return stored(completed(function(*args, **kwargs), wait))

    async def call_async(*args: Any, **kwargs: Any) -> str | None:
        with _within(hooks):
            return stored(await acompleted(function(*args, **kwargs)))

    return call_async if is_async(task) else call


def completed(result: object, wait: Wait) -> object:
    """A decorator can hide that a function is async or a generator, and return its body unstarted."""
    while result is not None:
        if inspect.isawaitable(result):
            result = wait(result)
        elif inspect.isasyncgen(result):
            result = _exhaust(result)
        elif inspect.isgenerator(result):
            deque(result, maxlen=0)
            return None
        elif _is_future(result):
            result = result.result()  # type: ignore[attr-defined]
        else:
            break
    return result


async def acompleted(result: object) -> object:
    """The same, on the event loop."""
    import asyncio

    while result is not None:
        if inspect.isawaitable(result):
            result = await result
        elif inspect.isasyncgen(result):
            result = _exhaust(result)
        elif inspect.isgenerator(result):
            result = asyncio.to_thread(completed, result, asyncio.run)  # type: ignore[arg-type]
        elif _is_future(result):
            result = asyncio.wrap_future(result)  # type: ignore[arg-type]
        else:
            break
    return result


@contextmanager
def _within(hooks: Sequence[Hook]) -> Iterator[None]:
    """A hook may raise another error, but cannot make a success of a failure."""
    raised = None
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook(current_job()))
        try:
            yield
        except BaseException as error:
            raised = error
            raise
    if raised:
        raise raised


def _is_future(value: object) -> bool:
    futures = sys.modules.get("concurrent.futures")
    return bool(futures and isinstance(value, futures.Future))


async def _exhaust(generator: AsyncIterator[object]) -> None:
    async for _ in generator:
        pass
