"""Plots values in braille, whose cells are two dots wide and four high."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

from msgspec import Struct

from qtop_tui.console.charset import BRAILLE, DOTS
from qtop_tui.console.lines import Line, Span, Tone

Values = Sequence[float | None]
Cell = tuple[str, Tone, bool]  # A character one cell wide, its tone, and whether it is filled.

BLANK: Cell = (" ", "plain", False)
# From four bits, the lowest for the bottom dot, to those dots on one side of a cell.
_LEFT, _RIGHT = (
    [sum(dot for level, dot in enumerate(side) if bits >> level & 1) for bits in range(16)] for side in DOTS
)


class Trace(Struct):
    values: Values  # Two for each cell. None draws nothing.
    tone: Tone
    is_area: bool = False
    least_level: int = 1  # Of anything above zero, so that one failure never looks like none.


def plot(traces: Iterable[Trace], top: float, width: int, height: int) -> list[list[Cell]]:
    """Rows of cells from `top` down to zero. Where traces share a cell, the last gives it its tone."""
    dots = [[0] * width for _ in range(height)]
    cells = [[BLANK] * width for _ in range(height)]
    for trace in traces:
        columns = _dot_columns(trace, top, 4 * height)
        for x, (left, right) in enumerate(zip(columns[::2], columns[1::2], strict=True)):
            y = height - 1
            tone = "muted" if trace.is_area and trace.least_level and left | right == 1 else trace.tone
            while left or right:
                if own := _LEFT[left & 15] | _RIGHT[right & 15]:
                    dots[y][x] |= own
                    cells[y][x] = (chr(BRAILLE + dots[y][x]), tone, False)
                left, right, y = left >> 4, right >> 4, y - 1
    return cells


def sparkline(values: Values, width: int, tone: Tone) -> Line:
    """A line across the width, scaled from zero. Values that share a dot keep their peak."""
    dots, count = 2 * width, len(values)
    edges = [at * count // dots for at in range(dots + 1)]
    values = [peak(values[start : max(stop, start + 1)]) for start, stop in pairwise(edges)]
    top = peak(values)
    trace = Trace(values, tone if top else "border")
    # Steady figures would all run along the top edge, so leave room above those.
    is_steady = all(value is None or 2 * value > (top or 0) for value in values)
    return joined(plot([trace], (top or 1) * (1.4 if is_steady else 1), width, 1)[0])


def peak(values: Iterable[float | None]) -> float | None:
    return max([value for value in values if value is not None], default=None)


def joined(cells: Iterable[Cell]) -> Line:
    runs = groupby(cells, itemgetter(1, 2))
    return [Span("".join([cell[0] for cell in run]), tone, filled) for (tone, filled), run in runs]


def write(cells: list[Cell], x: int, text: str, tone: Tone, *, filled: bool = False) -> None:
    """Each character of `text` must be one cell wide. What does not fit is left out."""
    for at, character in enumerate(text, x):
        if 0 <= at < len(cells):
            cells[at] = (character, tone, filled)


def _dot_columns(trace: Trace, top: float, levels: int) -> list[int]:
    """For each value, a bit for each dot that it lights."""
    columns = []
    before = None
    for value in trace.values:
        if value is None:
            columns.append(0)
            before = None
            continue
        level = min(levels - 1, max(trace.least_level, round(value / top * (levels - 1)))) if value > 0 else 0
        if trace.is_area:
            low, high = 0, level
        elif before is None or before == level:
            low = high = level
        else:
            low, high = (before + 1, level) if before < level else (level, before - 1)
        columns.append((2 << high) - (1 << low))
        before = level
    return columns
