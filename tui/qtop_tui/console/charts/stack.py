"""Charts above one another, over one time axis."""

import time
from itertools import cycle, islice

from msgspec import Struct

from qtop_tui import format
from qtop_tui.console.charts import axis
from qtop_tui.console.charts.figures import CHARTS, Chart, Figure
from qtop_tui.console.charts.marks import Mark
from qtop_tui.console.charts.plot import BLANK, Cell, Trace, joined, peak, plot
from qtop_tui.console.charts.scales import COUNTS, SECONDS, Scale
from qtop_tui.console.charts.timeline import Timeline
from qtop_tui.console.lines import Line, Span, fitted, gap, spread, width_of
from qtop_tui.console.tones import SYMBOLS

_SCALE_WIDTH = 9
_LEGEND_WIDTH = 20
_LEAST_HEIGHT = 2
_LEAST_TITLED_HEIGHT = 4
_TOP_EDGE: Cell = ("╌", "border", False)
_GAP: Cell = ("╱", "border", False)


class Stack(Struct, frozen=True):
    """With height to spare each chart has a line for its title and legend. Otherwise those go beside it."""

    width: int
    height: int
    charts: tuple[Chart, ...] = CHARTS

    @property
    def margin(self) -> int:
        return _SCALE_WIDTH + (0 if self._is_titled else _LEGEND_WIDTH)

    @property
    def plot_width(self) -> int:
        return max(1, self.width - self.margin - 1)

    @property
    def _is_titled(self) -> bool:
        return self.height > _LEAST_TITLED_HEIGHT * len(self.charts)

    def draw(
        self, timeline: Timeline, cursor: float | None = None, selected: Mark | None = None
    ) -> list[Line]:
        """The legends give the figures at the cursor, or else the latest."""
        width = self.plot_width
        lanes = self._lanes(timeline, selected)
        backdrop = self._backdrop(timeline, selected)
        x = None if cursor is None else axis.cursor_x(timeline, cursor, width)
        lines = []
        for chart, height in self._heights(timeline, self.height - len(lanes) - 1).items():
            lines += self._chart(timeline, chart, height, cursor, backdrop, x)
        zone = [Span(f" {time.strftime('%Z', time.localtime(timeline.until))}", "muted")]
        if _GAP in backdrop and not self._is_titled:
            zone += [gap(2), Span(_GAP[0] * 2, "border"), Span(" not recorded", "muted")]
        ticks = joined(axis.time_axis(timeline, width, cursor))
        return [*lines, *lanes, [*fitted(zone, self.margin - 1), Span("└", "border"), *ticks]]

    def _lanes(self, timeline: Timeline, selected: Mark | None) -> list[Line]:
        lines = []
        for title, most in ((" Alerts", max(1, min(6, self.height // 6))), (" Actions", 1)):
            marks = [mark for mark in timeline.marks if mark.is_action == (title == " Actions")]
            for index, lane in enumerate(axis.mark_lanes(timeline, marks, self.plot_width, most, selected)):
                left = fitted([] if index else [Span(title, "strong")], self.margin - 1)
                lines.append([*left, Span("│", "border"), *joined(lane)])
        return lines

    def _heights(self, timeline: Timeline, room: int) -> dict[Chart, int]:
        """A chart with nothing to show gets one line. If there is still no room, the last are left out."""
        least = _LEAST_HEIGHT + self._is_titled
        heights = {chart: 1 if _peak(timeline, chart) is None else least for chart in self.charts}
        while len(heights) > 1 and sum(heights.values()) > room:
            heights.popitem()
        drawn = [chart for chart, height in heights.items() if height > 1]
        major = [chart for chart in drawn if not chart.is_minor]
        for chart in islice(cycle([*major, *drawn]), max(0, room - sum(heights.values()))):
            heights[chart] += 1
        return heights

    def _backdrop(self, timeline: Timeline, selected: Mark | None) -> list[Cell]:
        """What shows in each column where nothing is plotted."""
        cells = [BLANK] * self.plot_width
        for x in timeline.gaps(self.plot_width):
            cells[x] = _GAP
        for at in (selected.began, selected.ended) if selected else ():
            if selected and at is not None and timeline.since <= at <= timeline.until:
                cells[timeline.x_of(at, self.plot_width)] = ("┊", selected.tone, False)
        return cells

    def _chart(
        self,
        timeline: Timeline,
        chart: Chart,
        height: int,
        cursor: float | None,
        backdrop: list[Cell],
        x: int | None,
    ) -> list[Line]:
        title = [Span(f" {chart.title}", "strong")]
        if (top := _peak(timeline, chart)) is None:
            edge = [Span("│", "border")] if not self._is_titled else []
            return [[*fitted(title, max(10, self.margin - 1)), *edge, Span(" nothing recorded", "muted")]]
        readouts = [_readout(timeline, chart, figure, cursor) for figure in chart.figures]
        unit = [Span(f" {chart.unit.format(format.period(timeline.span_s))}", "muted")]
        lines: list[Line] = []
        if self._is_titled:
            lines.append(self._title_line(timeline, chart, [*title, *unit], readouts, _GAP in backdrop))
            height -= 1
        legend = [] if self._is_titled else _legend_beside(title, unit, readouts)
        scale = Scale.holding(top, chart.units)
        width = self.plot_width
        least = 0 if chart.units is SECONDS else 1
        traces = [
            Trace(timeline.dots(each, width), each.tone, chart.is_area, least) for each in chart.figures
        ]
        labels = {height - 1: scale.label(0), 0: scale.label(1)}
        if height >= 5 and height % 2 and (chart.units is not COUNTS or scale.top % 2 == 0):
            labels[height // 2] = scale.label(0.5)
        for y, plotted in enumerate(plot(traces, scale.top, width, height)):
            cells = [under if cell is BLANK else cell for cell, under in zip(plotted, backdrop, strict=True)]
            if y == 0 and not self._is_titled:
                cells = [_TOP_EDGE if cell is BLANK else cell for cell in cells]
            if x is not None:
                cells[x] = ("│", "strong", False) if plotted[x] is BLANK else (plotted[x][0], "strong", False)
            label = Span(labels.get(y, ""), "muted")
            left = spread(legend[y] if y < len(legend) else [], [label], self.margin - 1)
            lines.append([*left, Span("┤" if label.text else "│", "border"), *joined(cells)])
        return lines

    def _title_line(
        self, timeline: Timeline, chart: Chart, title: Line, readouts: list[Line], has_gaps: bool
    ) -> Line:
        left = [*title, *(span for readout in readouts for span in (gap(2), *readout)), gap(1)]
        right = _peak_note(timeline, chart)
        if has_gaps and chart is self.charts[-1]:
            right += [gap(1), Span(_GAP[0] * 2, "border"), Span(" not recorded ", "muted")]
        room = self.width - 1 - width_of(left)
        right = right if width_of(right) <= room else []
        return [*left, Span("─" * (room - width_of(right)), "border"), *right]


def _legend_beside(title: Line, unit: Line, readouts: list[Line]) -> list[Line]:
    first, *others = readouts
    width = max(_LEGEND_WIDTH, width_of([*title, *first]) + 1)
    return [spread(title, first, width), *([spread([], each, width) for each in others] or [unit])]


def _readout(timeline: Timeline, chart: Chart, figure: Figure, cursor: float | None) -> Line:
    value = timeline.value_at(figure, cursor)
    key = [Span(f"{SYMBOLS['ok']}{figure.label} ", figure.tone)] if figure.label else []
    return [
        *key,
        Span(chart.spell(value), "muted" if value is None else "plain" if key or not value else figure.tone),
    ]


def _peak(timeline: Timeline, chart: Chart) -> float | None:
    return peak(peak(timeline.values(figure)) for figure in chart.figures)


def _peak_note(timeline: Timeline, chart: Chart) -> Line:
    if chart.is_minor or not (top := _peak(timeline, chart)):
        return []
    values = next(values for values in map(timeline.values, chart.figures) if top in values)
    at = format.brief_clock(timeline.starts[values.index(top)], timeline.now, seconds=timeline.span_s < 60)
    return [Span(" peak ", "muted"), Span(chart.spell(top)), Span(f" at {at} ", "muted")]
