"""Measures for how long something that should tick regularly has been held up."""

from time import monotonic

TICK_S = 0.2
_NOTABLE_S = 0.5


class Stalls:
    def __init__(self) -> None:
        self.past_s = 0.0  # In all, up to the last tick.
        self._due_at = monotonic() + TICK_S

    @property
    def total_s(self) -> float:
        return self.past_s + max(0, monotonic() - self._due_at - TICK_S)

    @property
    def is_stalled(self) -> bool:
        return monotonic() > self._due_at + _NOTABLE_S

    def tick(self) -> None:
        self.past_s, self._due_at = self.total_s, monotonic() + TICK_S
