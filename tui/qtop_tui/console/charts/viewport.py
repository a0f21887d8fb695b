"""Which stretch of time is on screen, and where the cursor is in it."""

from msgspec import Struct

from qtop_tui.console.charts.timeline import SHORTEST_WINDOW_S

_HOUR = 3600
_DAY = 24 * _HOUR
ZOOMS = {
    "5m": SHORTEST_WINDOW_S,
    "15m": 900,
    "1h": _HOUR,
    "6h": 6 * _HOUR,
    "24h": _DAY,
    "7d": 7 * _DAY,
    "30d": 30 * _DAY,
}
_LENGTHS_S = tuple(ZOOMS.values())
_MINUTES_KEPT_S = 2 * _DAY


class Viewport(Struct):
    length_s: int = _HOUR
    until: float | None = None  # None keeps up with the present.
    cursor: float | None = None  # None reads the latest figures.

    @classmethod
    def showing(cls, at: float, duration_s: float, now: float) -> "Viewport":
        """As close as shows all of it, with what came before and after."""
        least_s = max(2 * duration_s, ZOOMS["15m"] if now - at < _MINUTES_KEPT_S - _HOUR else _DAY)
        viewport = cls(next((each for each in _LENGTHS_S if each >= least_s), _LENGTHS_S[-1]), cursor=at)
        viewport.zoom_to(viewport.length_s, now)
        return viewport

    def window(self, now: float) -> tuple[float, float]:
        until = now if self.until is None else self.until
        return until - self.length_s, until

    def zoom(self, steps: int, now: float) -> None:
        """In, for steps above zero."""
        index = _LENGTHS_S.index(self.length_s) - steps
        self.zoom_to(_LENGTHS_S[max(0, min(index, len(_LENGTHS_S) - 1))], now)

    def zoom_to(self, length_s: int, now: float) -> None:
        """About the cursor, with more room after it than before: it is often at the start of an alert."""
        self.length_s = length_s
        self._end_at(now if self.cursor is None else self.cursor + length_s * 0.75, now)

    def fit(self, recorded_s: float) -> bool:
        """Zoom in on a history that has only just begun. True if that changed anything."""
        length_s = next((each for each in _LENGTHS_S if each >= recorded_s), self.length_s)
        if is_shorter := length_s < self.length_s and self.until is None:
            self.length_s = length_s
        return is_shorter

    def move_to(self, at: float, now: float) -> None:
        """The window follows a cursor that leaves it."""
        self.cursor = max(now - _LENGTHS_S[-1], min(at, now))
        since, until = self.window(now)
        if self.cursor < since:
            self._end_at(self.cursor + self.length_s * 0.75, now)
        elif self.cursor > until:
            self._end_at(self.cursor + self.length_s * 0.25, now)

    def _end_at(self, until: float, now: float) -> None:
        until = max(until, now - _LENGTHS_S[-1] + self.length_s)
        self.until = None if until >= now else until
