"""Every key that works here, and why the others do not."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from qtop_tui.console.keys import BACK, GLOBAL_KEYS, REVERSE, SORT, Key, bind
from qtop_tui.console.lines import Line, Span, fitted, paragraph
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.views import TABS
from qtop_tui.console.views.base import View
from qtop_tui.console.widgets.canvas import Canvas

_MOVING = (
    Key("↑↓ jk", "", None, "Move; page keys too"),
    Key("g G", "", None, "First or last row"),
    Key("J K", "", None, "Scroll the details"),
    BACK,
)
_TABS = Key(f"1-{len(TABS)}", "", None, "Switch tab; also tab, ← →")
_TWO_COLUMNS = 70


class HelpDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("q,?,enter", "close"),
        bind("up,k,pageup", "scroll(-1)"),
        bind("down,j,pagedown", "scroll(1)"),
    ]

    def __init__(self, tab: str, view: View[Any]) -> None:
        super().__init__()
        self._tab = tab
        self._view = view

    def compose(self) -> ComposeResult:
        yield self.framed("Help", "esc close", Canvas(self._draw, "surface"))

    def action_scroll(self, direction: int) -> None:
        self.query_one(".frame").scroll_relative(y=3 * direction, animate=False, immediate=True)

    def _draw(self, width: int) -> list[Line]:
        view = self._view
        own = [*view.KEYS, *([REVERSE] if SORT in view.KEYS else [])]
        column = width // 2 if width >= _TWO_COLUMNS else width
        left = self._section(self._tab.title(), own, column)
        right = [
            *self._section("Everywhere", [_TABS, *GLOBAL_KEYS], column),
            [],
            *self._section("Lists", _MOVING, column),
        ]
        if column == width:
            lines = [*left, [], *right]
        else:
            lines = [[*fitted(a or [], column), *(b or [])] for a, b in zip_longest(left, right)]
        refusals = [view.poller.refusal(key.needs) for key in own if key.needs]
        for refusal in dict.fromkeys(filter(None, refusals)):
            lines += paragraph(refusal, width, "warning")
        return lines

    def _section(self, title: str, keys: Sequence[Key], width: int) -> list[Line]:
        lines = [[Span(title, "strong")]]
        for key in keys:
            works = not key.needs or self._view.allows(key)
            lead = [Span(f"{key.shown:<6}", "accent" if works else "muted")]
            lines += paragraph(key.help, width - 1, "plain" if works else "muted", lead)
        return lines
