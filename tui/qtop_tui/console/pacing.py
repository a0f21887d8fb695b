"""Spaces out reads that cost more than a poll, so that an open console stays light on its source."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_REST_FACTOR = 10


class Pace:
    """The next read is due after `least_s`, or after ten times as long as the last one took."""

    def __init__(self, least_s: float = 0) -> None:
        self._least_s = least_s
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def timed(self, read: Callable[[], T]) -> Callable[[], T]:
        def run() -> T:
            began = time.monotonic()
            try:
                return read()
            finally:
                self._due_at = began + max(self._least_s, _REST_FACTOR * (time.monotonic() - began))

        return run
