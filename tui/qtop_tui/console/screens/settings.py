"""The console's settings. A change applies, and is saved, at once."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import BindingType

from qtop.config import MIN_INTERVAL_MS, ConsoleSettings
from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Line, Span, badge, paragraph
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.widgets.canvas import Canvas


class _Label(NamedTuple):
    title: str
    note: str


_SETTINGS = {
    "interval_ms": _Label("Poll every", f"Type milliseconds, then enter. The least is {MIN_INTERVAL_MS}."),
    "theme": _Label("Theme", "Your own go in the themes folder, beside config.toml."),
    "pause_when_unfocused": _Label("Pause when unfocused", "In tmux, this needs: set -g focus-events on"),
    "compact": _Label("Compact", "One line for each worker, and for the cards."),
    "mouse": _Label("Mouse", "While it is on, hold shift to select text."),
}
_INTERVALS_MS = (MIN_INTERVAL_MS, 1000, 2000, 3000, 5000, 10_000, 30_000, 60_000)
_MOST_DIGITS = 7


class SettingsDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("q,comma", "close"),
        bind("up,k,shift+tab", "step(-1)"),
        bind("down,j,tab", "step(1)"),
        bind("left,h", "change(-1)"),
        bind("right,l,space,enter", "change(1)"),
        bind("backspace", "erase"),
        *(bind(digit, f"type('{digit}')") for digit in "0123456789"),
    ]

    def __init__(
        self, current: ConsoleSettings, themes: list[str], apply: Callable[[str, Any], str | None]
    ) -> None:
        super().__init__()
        self._current = current
        self._themes = themes
        self._apply = apply
        self._selected = "interval_ms"
        self._typed = ""
        self._error: str | None = None
        self._form = Canvas(self._draw, "surface")

    def compose(self) -> ComposeResult:
        yield self.framed("Settings", "↑↓ move · ←→ change · esc close", self._form)

    def action_step(self, direction: int) -> None:
        self._keep_typed()
        self._selected = _neighbour(list(_SETTINGS), self._selected, direction)
        self._form.redraw()

    def action_click(self, name: str) -> None:
        self._keep_typed()
        self._selected = name
        self.action_change(1)

    def action_change(self, direction: int) -> None:
        value = getattr(self._current, self._selected)
        if self._typed:
            self._keep_typed()
        elif self._selected == "interval_ms":
            further = [step for step in _INTERVALS_MS[::direction] if (step - value) * direction > 0]
            self._set(further[0] if further else value)
        elif self._selected == "theme":
            self._set(_neighbour(self._themes, value, direction))
        else:
            self._set(not value)

    def action_type(self, digit: str) -> None:
        if self._selected == "interval_ms":
            self._typed = (self._typed + digit)[:_MOST_DIGITS]
            self._form.redraw()

    def action_erase(self) -> None:
        self._typed = self._typed[:-1]
        self._form.redraw()

    def _keep_typed(self) -> None:
        if typed := self._typed:
            self._typed = ""
            self._set(max(MIN_INTERVAL_MS, int(typed)))

    def _set(self, value: object) -> None:
        setattr(self._current, self._selected, value)
        self._error = self._apply(self._selected, value)
        self._form.redraw()

    def _draw(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for name, label in _SETTINGS.items():
            shown, click = self._shown(name), f"click({name!r})"
            if name == self._selected:
                lines.append([Span(f"{label.title:<24}", "strong"), badge(f"‹ {shown} ›", "accent", click)])
            else:
                lines.append([Span(f"{label.title:<27}{shown}", action=click)])
        note = self._error or _SETTINGS[self._selected].note
        return [*lines, [], *paragraph(note, width, "critical" if self._error else "muted")]

    def _shown(self, name: str) -> str:
        value = getattr(self._current, name)
        if name == "interval_ms":
            return f"{self._typed}_ ms" if self._typed else f"{value} ms"
        return value if isinstance(value, str) else "on" if value else "off"


def _neighbour(items: list[str], item: str, direction: int) -> str:
    return items[(items.index(item) + direction) % len(items)]
