"""The recent history of the rows in view, for their sparklines and the charts in their details."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from qtop.errors import QtopError
from qtop.model import Series
from qtop.monitor import Monitor
from qtop_tui import format
from qtop_tui.console.background import Fetcher
from qtop_tui.console.charts.figures import BACKLOG, FAILURES, FLOW, RUN_TIMES, USUAL_RUN, Chart, Figure
from qtop_tui.console.charts.plot import peak, sparkline
from qtop_tui.console.charts.stack import Stack
from qtop_tui.console.charts.timeline import Timeline
from qtop_tui.console.lines import Line, beside, gap
from qtop_tui.console.views.base import View

WHOLE_TARGET = ""

# The length of a row, and how many.
_HOUR = (60, 60)
_QUARTER_HOUR = (10, 90)
_WEEK = (3 * 3600, 56)
_ENOUGH_RUNS = 3
_AROUND_THE_ROWS = 11
_TALLEST_DETAILS = 32
_LINES_PER_CHART = 5
_LEAST_LINES_PER_CHART = 4
_MOST_LINES_PER_CHART = 9
_OVERVIEW = (FLOW, BACKLOG, FAILURES, RUN_TIMES)
_CHARTS_FIT = (120, 36)


class Trends:
    def __init__(self, view: View[Any], by: Series) -> None:
        self._view = view
        self._by = by
        self._fetcher: Fetcher[dict[str, Timeline]] = Fetcher(view, self._show, every_s=4.5)
        self._draw_charts = lru_cache(1)(Stack.draw)
        self._asked: set[str] = set()
        self._timelines: dict[str, Timeline] = {}

    def get(self, name: str) -> Timeline | None:
        timeline = self._timelines.get(name)
        return timeline if timeline and timeline.rows else None

    def follow(self, names: Sequence[str]) -> None:
        """Read these again if that is due, and any that have just come into view at once."""
        poller = self._view.poller
        if poller.error or not names or not self._view.screen.is_active:
            return
        is_due = self._fetcher.is_due and not poller.paused
        if is_due or not self._asked.issuperset(names):
            self._asked = set(names)
            self._fetcher.fetch(partial(_read, poller.monitor, self._by, names, poller.source_time))

    def sparkline(self, name: str, figure: Figure, width: int) -> Line:
        timeline = self.get(name)
        return sparkline(timeline.dots(figure, width), width, figure.tone) if timeline else [gap(width)]

    def length(self, name: str) -> str:
        """How far back its sparklines reach."""
        timeline = self.get(name)
        if timeline is None:
            return ""
        return "1h" if timeline.length_s == 3600 else format.span(timeline.length_s)

    @property
    def charts_fit(self) -> bool:
        return all(own >= least for own, least in zip(self._view.app.size, _CHARTS_FIT, strict=True))

    def size_details(self) -> None:
        """With charts, the details pane also takes whatever height the rows leave."""
        view, styles = self._view, self._view.details.styles
        height = None
        if self.charts_fit:
            spare = view.app.size.height - _AROUND_THE_ROWS - view.rows_height
            height = min(max(spare, view.app.size.height // 3 + 1), _TALLEST_DETAILS)
        styles.height = styles.max_height = height

    def with_charts(
        self, name: str, charts: tuple[Chart, ...], text: Callable[[int], list[Line]], width: int
    ) -> list[Line]:
        """A details pane: the text, and on a large terminal as many of these charts as fit."""
        if not self.charts_fit or (timeline := self.get(name)) is None:
            return text(width)
        left, height = width * 2 // 5, self._view.details.size.height
        charts = charts[: max(1, height // _LINES_PER_CHART)]
        return beside(text(left - 2), left, self._draw_charts(Stack(width - left, height, charts), timeline))

    def overview(self, width: int, height: int) -> list[Line]:
        """Charts of the whole target, of those figures that its source has."""
        if (timeline := self.get(WHOLE_TARGET)) is None:
            return []
        known = [chart for chart in _OVERVIEW if peak(timeline.values(chart.figures[-1])) is not None]
        charts = tuple(known[: (height - 1) // _LEAST_LINES_PER_CHART])
        height = min(height, _MOST_LINES_PER_CHART * len(charts))
        return self._draw_charts(Stack(width, height, charts), timeline) if charts else []

    def _show(self, result: dict[str, Timeline] | QtopError) -> None:
        # An error costs only the sparklines. The History screen says what it is.
        self._timelines = {} if isinstance(result, QtopError) else result
        self._view.redraw()


def _read(monitor: Monitor, by: Series, names: Sequence[str], now: float) -> dict[str, Timeline]:
    """The last hour; more finely where recording has just begun; and a week of a task that seldom runs."""

    def read(names: Sequence[str], scale: tuple[int, int]) -> dict[str, Timeline]:
        found = monitor.past.trends(by, names, *scale) if names else {}
        return {name: Timeline.of_trend(rows, now) for name, rows in found.items()}

    timelines = read(names, _HOUR)
    timelines |= read(
        [name for name, timeline in timelines.items() if timeline.rows and timeline.length_s <= 15 * 60],
        _QUARTER_HOUR,
    )
    if by == "task":
        seldom = [name for name in names if _runs(timelines.get(name)) < _ENOUGH_RUNS]
        week = read(seldom, _WEEK)
        timelines |= {name: each for name, each in week.items() if _runs(each) > _runs(timelines.get(name))}
    return timelines


def _runs(timeline: Timeline | None) -> int:
    return sum(value is not None for value in timeline.values(USUAL_RUN)) if timeline else 0
