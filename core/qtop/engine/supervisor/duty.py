"""The shape of everything that a supervisor does from time to time."""

import time
from abc import ABC, abstractmethod

from qtop.errors import QtopError

NEVER = float("inf")
BUSY_CHECK_S = 0.04  # While jobs run, so that a pause or a cancel takes effect within 100 ms.
_RETRY_S = 5


class Duty(ABC):
    """It first runs at once. It alone sets when it runs next; others can only ask for that to be sooner."""

    least_gap_s = 0.0  # Between runs that others ask for.

    def __init__(self) -> None:
        self.is_failing = False
        self._due_at = 0.0
        self._ran_at = -NEVER

    @abstractmethod
    def run(self, now: float) -> float:
        """One short step, which may raise the store's errors. Returns the seconds until the next."""

    @property
    def due_at(self) -> float:
        return self._due_at

    def request(self, within_s: float = 0) -> None:
        soonest = self._ran_at + self.least_gap_s
        self._due_at = min(self._due_at, max(soonest, time.monotonic() + within_s) if within_s else soonest)

    def run_if_due(self, now: float) -> None:
        if now >= self._due_at:
            self._ran_at = now
            try:
                self._due_at, self.is_failing = now + self.run(now), False
            except QtopError:
                self._due_at, self.is_failing = time.monotonic() + _RETRY_S, True
                raise
