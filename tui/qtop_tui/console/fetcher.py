"""Fetches what a view needs beyond the snapshot."""

from collections.abc import Callable
from typing import Generic, TypeVar

from textual.widget import Widget

from qtop.errors import QtopError
from qtop_tui.console.background import off_thread

T = TypeVar("T")


class Fetcher(Generic[T]):
    """One call at a time. Of those asked for meanwhile, only the last is made."""

    def __init__(self, owner: Widget, deliver: Callable[[T | QtopError], None]) -> None:
        self.busy = False
        self._owner = owner
        self._deliver = deliver
        self._next: Callable[[], T] | None = None
        self._outdated = False

    def fetch(self, call: Callable[[], T]) -> None:
        self._next = call
        if not self.busy:
            self.busy = True
            self._owner.run_worker(self._drain())

    def abandon(self) -> None:
        """The question has changed: deliver no answer to an earlier one."""
        self._next, self._outdated = None, True

    async def _drain(self) -> None:
        while call := self._next:
            self._next, self._outdated = None, False
            result = await off_thread(call)
            if not self._outdated:
                self._deliver(result)
        self.busy = False
