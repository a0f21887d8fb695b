"""Runs blocking calls off the UI thread. The threads are daemons, so a hung source cannot delay quitting."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from qtop.errors import QtopError
from qtop.masking import mask_text

T = TypeVar("T")

_calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
_idle_threads = threading.Semaphore(0)


def start(call: Callable[[], T]) -> Future[T | QtopError]:
    """Begin the call at once. A fault is its result: the console shows it and carries on."""
    future: Future[T | QtopError] = Future()
    future.set_running_or_notify_cancel()
    _calls.put((call, future))
    if not _idle_threads.acquire(blocking=False):
        threading.Thread(target=_serve, name="qtop-source", daemon=True).start()
    return future


async def finish(future: Future[T]) -> T:
    import asyncio  # Not at the top: the first poll starts before anything heavy loads.

    return await asyncio.wrap_future(future)


async def off_thread(call: Callable[[], T]) -> T | QtopError:
    return await finish(start(call))


def _serve() -> None:
    while True:
        _answer(*_calls.get())


def _answer(call: Callable[[], Any], future: Future[Any]) -> None:
    try:
        result = call()
    except QtopError as error:
        result = error
    except Exception as error:
        result = QtopError(f"Unexpected {type(error).__name__}: {mask_text(str(error))}")
    _idle_threads.release()
    future.set_result(result)
