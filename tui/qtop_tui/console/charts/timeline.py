"""History placed on a stretch of time."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from qtop.model import History, HistoryFilter, HistoryRow
from qtop.monitor import Monitor
from qtop.times import epoch_s
from qtop_tui import format
from qtop_tui.console.charts.figures import Figure
from qtop_tui.console.charts.marks import marks_in
from qtop_tui.console.charts.plot import Values, peak

SHORTEST_WINDOW_S = 5 * 60
WHO_RECORDS = "The engine records while `qtop work` runs. Any other system is recorded while qtop polls it."

_ROW_SPANS_S = (
    *(10, 20, 30),
    *(60 * minutes for minutes in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(3600 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24)),
)
_LEAST_FOR_A_RATE_S = 5
_SHORTEST_TREND_S = 110


class Timeline:
    def __init__(self, history: History, since: float, until: float, now: float) -> None:
        self.rows = history.rows
        self.marks = marks_in(history)
        self.now = now
        self.span_s = self.rows[0].span_s if self.rows else 60
        self.starts = [epoch_s(self.rows[0].at)] if self.rows else []
        self.starts += [self.starts[0] + index * self.span_s for index in range(1, len(self.rows))]
        # Its ends are those of rows, so that a chart moves only when a row is added.
        self.since = since // self.span_s * self.span_s
        self.until = (until // self.span_s + 1) * self.span_s
        self._values: dict[Figure, Values] = {}
        self._dots: dict[tuple[Figure, int], Values] = {}
        self._slices: dict[int, list[slice]] = {}

    @classmethod
    def read(
        cls,
        monitor: Monitor,
        queue: str | None,
        task: str | None,
        window: tuple[float, float],
        now: float,
        width: int,
    ) -> "Timeline":
        """In the shortest rows that a chart of this width can show."""
        since, until = window
        span_s = next((each for each in _ROW_SPANS_S if each * 2 * width >= until - since), _ROW_SPANS_S[-1])
        end = None
        if until < now:
            end = until = until - 0.001  # Leaves out the row that starts at the end.
        history = monitor.past.history(
            HistoryFilter(queue=queue, task=task, since=since, until=end, span_s=span_s)
        )
        # The clock of whoever records may be ahead.
        ahead_s = max(0, epoch_s(history.rows[-1].at) - now) if history.rows else 0
        return cls(history, since + ahead_s, until + ahead_s, now + ahead_s)

    @classmethod
    def of_trend(cls, rows: Sequence[HistoryRow], now: float) -> "Timeline":
        """From the first row that was recorded, but never so short that one row fills a chart."""
        first = next((index for index, row in enumerate(rows) if row.is_recorded), len(rows))
        since = epoch_s(rows[first].at) if first < len(rows) else now
        return cls(History(list(rows[first:])), min(since, now - _SHORTEST_TREND_S), max(now, since), now)

    @property
    def length_s(self) -> float:
        return self.until - self.since

    @property
    def description(self) -> str:
        since, until = (format.brief_clock(at, self.now, seconds=False) for at in (self.since, self.until))
        return f"from {since} to {'now' if self.until >= self.now else until}"

    @property
    def earliest(self) -> float | None:
        return min([*self.starts[:1], *(mark.began for mark in self.marks)], default=None)

    @property
    def recorded_s(self) -> float:
        """How far back from its end it has anything to show. With nothing, all the way."""
        return self.length_s if self.earliest is None else self.until - self.earliest

    def values(self, figure: Figure) -> Values:
        """One for each row."""
        if figure not in self._values:
            values = [getattr(row, figure.field) for row in self.rows]
            self._values[figure] = self._per_second(values) if figure.is_rate else values
        return self._values[figure]

    def dots(self, figure: Figure, width: int) -> Values:
        """Two for each cell. Where rows share a dot it has their peak, so that no spike is lost."""
        if (figure, width) not in self._dots:
            values = self.values(figure)
            self._dots[figure, width] = [peak(values[rows]) for rows in self._rows_by_column(2 * width)]
        return self._dots[figure, width]

    def gaps(self, width: int) -> list[int]:
        """The cells, from the first record on, that nobody recorded. Producers count jobs even then."""
        recorded = [replace(row, enqueued=None).is_recorded for row in self.rows]
        cells = [recorded[rows] for rows in self._rows_by_column(width)]
        return [x for x, rows in enumerate(cells) if rows and not any(rows)]

    def value_at(self, figure: Figure, at: float | None) -> float | None:
        """For None, the latest that is settled."""
        values = self.values(figure)
        if at is not None:
            index = bisect_right(self.starts, at) - 1
            return values[index] if index >= 0 and at < self.starts[index] + self.span_s else None
        if len(values) > 1 and self._has_just_begun(-1) and not (figure.is_level and values[-1] is not None):
            return values[-2]
        return values[-1] if values else None

    def x_of(self, at: float, width: int) -> int:
        return max(0, min(width - 1, int((at - self.since) / self.length_s * width)))

    def _per_second(self, counts: list[int | None]) -> Values:
        rates = [None if count is None else count / self.span_s for count in counts]
        if counts and counts[-1] is not None:
            covered_s = min(self.span_s, self.now - self.starts[-1])
            rates[-1] = None if self._has_just_begun(-1) else counts[-1] / covered_s
        return rates

    def _has_just_begun(self, index: int) -> bool:
        return self.now - self.starts[index] < _LEAST_FOR_A_RATE_S

    def _rows_by_column(self, columns: int) -> list[slice]:
        if columns in self._slices:
            return self._slices[columns]
        first = self.starts[0] if self.starts else 0
        edges = [(self.since + self.length_s * x / columns - first) / self.span_s for x in range(columns + 1)]
        # A row goes to the column that holds its middle. A column with none has the row under its own middle.
        slices = self._slices[columns] = []
        for left, right in pairwise(edges):
            start, stop = math.ceil(left - 0.5), math.ceil(right - 0.5)
            if start == stop:
                start = math.floor((left + right) / 2)
                stop = start + 1
            slices.append(slice(max(0, start), max(0, stop)))
        return slices
