"""What goes under the charts: the lanes that mark alerts and actions, and the time axis."""

from collections.abc import Iterable

from qtop_tui import format
from qtop_tui.console.charts.marks import Mark
from qtop_tui.console.charts.plot import BLANK, Cell, write
from qtop_tui.console.charts.scales import time_ticks
from qtop_tui.console.charts.timeline import Timeline
from qtop_tui.console.tones import SYMBOLS


def time_axis(timeline: Timeline, width: int, cursor: float | None) -> list[Cell]:
    cells: list[Cell] = [("─", "border", False)] * width
    taken = range(0)
    if cursor is not None:
        text = f" {_period(timeline, cursor)} "
        start = max(0, min(cursor_x(timeline, cursor, width) - len(text) // 2, width - len(text)))
        write(cells, start, text, "accent", filled=True)
        taken = range(start, start + len(text))
    for at, label in time_ticks(timeline.since, timeline.until, width):
        x = timeline.x_of(at, width)
        if x + len(label) < width and not (x <= taken.stop and taken.start <= x + len(label) and taken):
            write(cells, x, "┴", "border")
            write(cells, x + 1, label, "muted")
    return cells


def cursor_x(timeline: Timeline, cursor: float, width: int) -> int:
    """The middle of the row that it is in."""
    return timeline.x_of(cursor // timeline.span_s * timeline.span_s + timeline.span_s / 2, width)


def mark_lanes(
    timeline: Timeline, marks: Iterable[Mark], width: int, most: int, selected: Mark | None
) -> list[list[Cell]]:
    """Each takes a lane with room for its label, as far as there are any. The gravest is drawn on top."""
    lanes: list[list[tuple[Mark, range]]] = []
    for mark in sorted(marks, key=lambda mark: mark.began):
        ended = timeline.now if mark.ended is None else mark.ended
        place = range(timeline.x_of(mark.began, width), timeline.x_of(ended, width) + 1)
        free = [lane for lane in lanes if lane[-1][1].stop + len(_names(lane[-1][0])[0]) + 2 <= place.start]
        if not free and len(lanes) < most:
            lanes.append([])
        lane = free[0] if free else min(lanes, key=lambda lane: lane[-1][1].stop if lane else -1)
        lane.append((mark, place))
    return [_lane(lane, width, selected) for lane in lanes]


def _lane(marks: list[tuple[Mark, range]], width: int, selected: Mark | None) -> list[Cell]:
    cells = [BLANK] * width
    marks = sorted(marks, key=lambda each: (each[0] == selected, each[0].tone == "critical"))
    for mark, place in marks:
        write(cells, place.start, "━" * len(place), mark.tone, filled=mark == selected)
    for mark, place in marks:  # Last, so that bars which touch can still be told apart.
        write(cells, place.start, SYMBOLS[mark.tone], mark.tone, filled=mark == selected)
    on_top = {place.start: (mark, place) for mark, place in marks}
    for mark, place in sorted(on_top.values(), key=lambda each: each[0] != selected):
        _label(cells, mark, place, mark == selected)
    return cells


def _names(mark: Mark) -> list[str]:
    """The longest first."""
    return [f"{mark.what}: {mark.task}", mark.what] if mark.task else [mark.what]


def _label(cells: list[Cell], mark: Mark, place: range, is_selected: bool) -> None:
    """Inside its bar, else after it, else before it; with its task, if there is room."""
    for name in _names(mark):
        if not (name.isascii() and name.isprintable()):
            continue
        text, bar = f" {name} ", ("━", mark.tone, is_selected)
        for x, under in ((place.start + 2, bar), (place.stop, BLANK), (place.start - len(text), BLANK)):
            fits = under is BLANK or x + len(text) < place.stop
            if fits and x >= 0 and cells[x : x + len(text)] == [under] * len(text):
                write(cells, x, text, mark.tone, filled=is_selected and under is bar)
                return


def _period(timeline: Timeline, cursor: float) -> str:
    span_s = timeline.span_s
    start, seconds = cursor // span_s * span_s, span_s < 60
    began = format.brief_clock(start, timeline.now, seconds=seconds)
    return f"{began}–{format.brief_clock(start + span_s, start, seconds=seconds)}"
