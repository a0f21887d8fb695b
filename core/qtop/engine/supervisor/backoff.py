"""A wait that doubles each time."""


class Backoff:
    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self._next_s = first_s
        self.until = 0.0

    def start(self, now: float) -> None:
        self.until = now + min(self._next_s, self._longest_s)
        self._next_s = min(2 * self._next_s, self._longest_s)

    def reset(self) -> None:
        self._next_s, self.until = self._first_s, 0.0
