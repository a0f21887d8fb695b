"""Part of a long text. It scrolls, keeps to the end as the text grows, and marks what is searched for."""

import re
from itertools import islice

from textual.message import Message
from textual.strip import Strip

from qtop_tui.console.lines import Line, Span, Tone, centered, fitted
from qtop_tui.console.widgets.canvas import Drawing, LineWidget
from qtop_tui.console.wrapped_text import WrappedText

_WHEEL_ROWS = 3
_READ_FOR_TONE = 120
_LINE_TONES: dict[Tone, str] = {
    "accent": r"^\[qtop ",
    "critical": r"^(?:[\w.]*(?:Error|Exception)(?::|$)|Traceback \()|\b(?:ERROR|CRITICAL|FATAL)\b",
    "warning": r"\bWARN(?:ING)?\b",
    "muted": r'^  File "|\bDEBUG\b',
}


class TextWindow(LineWidget):
    class Moved(Message):
        """Other rows are in view."""

    def __init__(self) -> None:
        super().__init__()
        self.placeholder: Drawing = lambda width: []
        self._wrapped = WrappedText()
        self._top: int | None = None  # None keeps to the end.
        self.wanted = ""
        self._match: int | None = None

    @property
    def is_at_end(self) -> bool:
        return self._top is None

    @property
    def position(self) -> str:
        if not self._wrapped.text:
            return ""
        rows, number = self._rows(), self._wrapped.line_number
        return f"{number(rows[0].start):,}-{number(rows[-1].start):,} of {number(len(self._wrapped.text)):,}"

    @property
    def found(self) -> str:
        """How the search stands."""
        if not (count := self._wrapped.count(self.wanted)):
            return "no match"
        if self._match is None:
            return f"{count:,} found"
        return f"match {self._wrapped.count(self.wanted, self._match + len(self.wanted)):,} of {count:,}"

    def show(self, text: str, *, from_end: bool = False) -> None:
        self._wrapped = WrappedText(text, self._wrapped.width)
        if from_end:
            self._top = None
        if self._match is not None and self._wrapped.find(self.wanted, self._match, 1) != self._match:
            self._match = None
        self.redraw()

    def step(self, rows: int) -> None:
        self._scroll(self._wrapped.moved(self._first_shown(), rows))

    def go_to_start(self) -> None:
        self._scroll(0)

    def go_to_end(self) -> None:
        self._scroll(len(self._wrapped.text))

    def search(self, wanted: str) -> None:
        """Go to the first match from the top of the window on, or else to the nearest above it."""
        self.wanted, top = wanted, self._first_shown()
        below = self._wrapped.find(wanted, top, 1)
        self._show_match(self._wrapped.find(wanted, top, -1) if below is None else below)

    def next_match(self, direction: int) -> None:
        """From the current match if it is in view, and round the end."""
        wrapped, start = self._wrapped, self._first_shown()
        if self._match is not None and self._is_in_view(self._match):
            start = self._match + (len(self.wanted) if direction > 0 else 0)
        found = wrapped.find(self.wanted, start, direction)
        if found is None:
            found = wrapped.find(self.wanted, 0 if direction > 0 else len(wrapped.text), direction)
        self._show_match(found)

    def on_mouse_scroll_up(self) -> None:
        self.step(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.step(_WHEEL_ROWS)

    def paint(self) -> list[Strip]:
        width = self._wrapped.width = self.size.width or self.app.size.width
        if self._wrapped.text:
            lines = [self._draw_row(row) for row in self._rows()]
        else:
            lines = [centered(line, width) for line in self.placeholder(min(width - 4, 76))]
            lines[:0] = [[]] * ((self.size.height - len(lines)) // 3)
        return [self.painter.paint(fitted(line, width)) for line in lines]

    def _rows(self) -> list[range]:
        return list(islice(self._wrapped.rows_from(self._first_shown()), max(1, self.size.height)))

    def _first_shown(self) -> int:
        return self._last_top() if self._top is None else min(self._top, self._last_top())

    def _last_top(self) -> int:
        return self._wrapped.moved(len(self._wrapped.text), 1 - max(1, self.size.height))

    def _is_in_view(self, offset: int) -> bool:
        rows = self._rows()
        return rows[0].start <= offset < rows[-1].stop

    def _scroll(self, top: int) -> None:
        self._top = top if top < self._last_top() else None
        self.redraw()
        self.post_message(self.Moved())

    def _show_match(self, match: int | None) -> None:
        self._match = match
        if match is not None:
            # Not `_scroll`: even on the last page, new text must not carry the match away.
            in_view = self._is_in_view(match)
            self._top = self._first_shown() if in_view else self._wrapped.moved(match, -self.size.height // 3)
        self.redraw()

    def _draw_row(self, row: range) -> Line:
        text, tone = self._wrapped.text, self._tone_of(self._wrapped.line_at(row.start))
        line, done = [], row.start
        for match in self._wrapped.matches_in(self.wanted, row):
            start, stop = max(match.start, done), min(match.stop, row.stop)
            is_current = self._match is not None and self._match in match
            marked = Span(text[start:stop], "warning" if is_current else "accent", filled=True)
            line += [Span(text[done:start], tone), marked]
            done = stop
        return [*line, Span(text[done : row.stop], tone)]

    def _tone_of(self, line: range) -> Tone:
        start = self._wrapped.text[line.start : min(line.stop, line.start + _READ_FOR_TONE)]
        return next((tone for tone, pattern in _LINE_TONES.items() if re.search(pattern, start)), "plain")
