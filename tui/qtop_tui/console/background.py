"""Runs blocking calls off the UI thread."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from qtop.errors import QtopError
from qtop.masking import mask_text

if TYPE_CHECKING:
    from textual.widget import Widget

T = TypeVar("T")

_REST_FACTOR = 10


def start(call: Callable[[], T]) -> Future[T | QtopError]:
    """Begin the call at once. An error is its result: the console shows it and carries on."""
    future: Future[T | QtopError] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except QtopError as error:
            future.set_result(error)
        except Exception as error:
            future.set_result(QtopError(f"Unexpected {type(error).__name__}: {mask_text(str(error))}"))

    # Not an executor: Python joins its threads at exit, so a hung source would stop the console quitting.
    threading.Thread(target=work, name="qtop-source", daemon=True).start()
    return future


async def run(call: Callable[[], T]) -> T | QtopError:
    import asyncio  # Not at the top: the first poll starts before anything heavy loads.

    return await asyncio.wrap_future(start(call))


class Fetcher(Generic[T]):
    """Fetches what a view needs beyond the snapshot, one call at a time. Only the newest request waits."""

    def __init__(
        self, owner: "Widget", deliver: Callable[[T | QtopError], object], every_s: float = 0
    ) -> None:
        self.busy = False
        self._owner = owner
        self._deliver = deliver
        self._next: Callable[[], T] | None = None
        self._cancelled = False
        self._every_s = every_s
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        """For routine reads: after `every_s`, or ten times as long as the last took, to spare the source."""
        return not self.busy and time.monotonic() >= self._due_at

    def fetch(self, call: Callable[[], T]) -> None:
        self._next = call
        if not self.busy:
            self.busy = True
            self._owner.run_worker(self._fetch_all())

    def cancel(self) -> None:
        """Deliver no result of any call made so far."""
        self._next, self._cancelled = None, True

    async def _fetch_all(self) -> None:
        while call := self._next:
            self._next, self._cancelled = None, False
            result = await run(partial(self._timed, call))
            if not self._cancelled:
                self._deliver(result)
        self.busy = False

    def _timed(self, call: Callable[[], T]) -> T:
        began = time.monotonic()
        try:
            return call()
        finally:
            self._due_at = began + max(self._every_s, _REST_FACTOR * (time.monotonic() - began))
