"""What the console draws: lines of spans, measured in terminal cells. Nothing here is ever markup."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Literal

from msgspec import Struct
from rich import get_console
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from qtop.text import clean, clean_lines
from qtop_tui.format import start_of

Tone = Literal["plain", "strong", "muted", "border", "accent", "ok", "warning", "critical"]

_FIELD_WIDTH = 24


class Span(Struct, gc=False):
    """A run of text. Making one cleans it, so no control character can reach the terminal."""

    text: str
    tone: Tone = "plain"
    filled: bool = False
    action: str | None = None  # What a click runs.

    def __post_init__(self) -> None:
        self.text = clean(self.text)


Line = list[Span]


def badge(text: str, tone: Tone, action: str | None = None) -> Span:
    return Span(f" {text} ", tone, filled=True, action=action)


def gap(width: int) -> Span:
    return Span(" " * width)


def width_of(line: Line) -> int:
    return sum([cell_len(span.text) for span in line])


def cropped(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    kept: Line = []
    for span in line:
        if width <= 0:
            break
        size = cell_len(span.text)
        text = span.text if size < width else set_cell_size(f"{start_of(span.text, width - 1)}…", width)
        kept.append(Span(text, span.tone, span.filled, span.action))
        width -= size
    return kept


def elided(text: str, width: int) -> str:
    """Cut in the middle, keeping more of the end: that is where ids and names differ."""
    if cell_len(text) <= width:
        return text
    head = (width - 1) // 3
    return f"{set_cell_size(text, head)}…{set_cell_size(text[::-1], width - 1 - head)[::-1]}"


def fitted(line: Line, width: int, *, right: bool = False) -> Line:
    """The line cut or padded to exactly this width."""
    spare = width - width_of(line)
    if spare <= 0:
        return cropped(line, width) if spare else line
    return [gap(spare), *line] if right else [*line, gap(spare)]


def spread(left: Line, right: Line, width: int) -> Line:
    """One line with a part at each edge. The left one gives way."""
    return [*fitted(left, width - width_of(right)), *right]


def centered(line: Line, width: int) -> Line:
    return [gap((width - width_of(line)) // 2), *line]


@lru_cache(maxsize=32)  # An open traceback is redrawn every second.
def wrap(text: str, width: int) -> Sequence[str]:
    """Break at spaces, keeping the text's own lines and their indents."""
    lines = []
    for line in clean_lines(text).split("\n"):
        if cell_len(line) <= width:
            lines.append(line)
        else:
            lines += (part.plain.rstrip() for part in Text(line).wrap(get_console(), max(2, width)))
    return lines


def paragraph(text: str, width: int, tone: Tone = "plain", lead: Sequence[Span] = ()) -> list[Line]:
    """Wrapped text that hangs from `lead`."""
    indent = width_of(list(lead))
    first, *rest = wrap(text, width - indent)
    return [[*lead, Span(first, tone)], *([gap(indent), Span(line, tone)] for line in rest)]


def label(name: str) -> Line:
    return [Span(f"{name:<11} ", "muted")]


def fields(values: Mapping[str, str], width: int) -> list[Line]:
    """Labelled values on a grid. A long one takes more cells, or wraps; none is cut."""
    cell = width // max(1, width // _FIELD_WIDTH) or 1
    lines: list[Line] = []
    used = width
    for name, value in values.items():
        field = [*label(name), Span(value)]
        size, start = width_of(field), -(-(used + 1) // cell) * cell
        if start + size <= width:
            lines[-1] += [gap(start - used), *field]
            used = start + size
        else:
            lines += paragraph(value, width, lead=label(name))
            used = size
    return lines


def beside(left: list[Line], width: int, right: list[Line]) -> list[Line]:
    """Two blocks of lines, of which the left one is this wide."""
    return [[*fitted(a or [], width), *(b or [])] for a, b in zip_longest(left, right)]
