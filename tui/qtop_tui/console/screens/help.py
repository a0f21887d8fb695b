"""Every key that works here, and why the others do not."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from qtop_tui.console.keys import Key, bind
from qtop_tui.console.lines import Line, Span, beside, paragraph
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.widgets.canvas import Canvas

Sections = Mapping[str, Sequence[Key]]

_TWO_COLUMNS = 70


class HelpDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("q,?,enter", "close"),
        bind("up,k,pageup", "scroll(-1)"),
        bind("down,j,pagedown", "scroll(1)"),
    ]

    def __init__(
        self, left: Sections, right: Sections, refusal: Callable[[str], str | None] = lambda action: None
    ) -> None:
        super().__init__()
        self._columns = left, right
        self._refusal = refusal

    def compose(self) -> ComposeResult:
        yield self.framed("Help", "esc close", Canvas(self._draw, "surface"))

    def action_scroll(self, direction: int) -> None:
        self.query_one(".frame").scroll_relative(y=3 * direction, animate=False, immediate=True)

    def _draw(self, width: int) -> list[Line]:
        column = width // 2 if width >= _TWO_COLUMNS else width
        left, right = (self._draw_column(sections, column) for sections in self._columns)
        lines = [*left, [], *right] if column == width else beside(left, column, right)
        keys = [key for sections in self._columns for keys in sections.values() for key in keys]
        for refusal in dict.fromkeys(filter(None, [self._refusal(key.needs) for key in keys if key.needs])):
            lines += paragraph(refusal, width, "warning")
        return lines

    def _draw_column(self, sections: Sections, width: int) -> list[Line]:
        lines: list[Line] = []
        for title, keys in sections.items():
            lines += [[], [Span(title, "strong")]]
            for key in keys:
                works = not (key.needs and self._refusal(key.needs))
                lead = [Span(f"{key.shown:<6}", "accent" if works else "muted")]
                lines += paragraph(key.help, width - 1, "plain" if works else "muted", lead)
        return lines[1:]
