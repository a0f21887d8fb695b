"""The columns that list alerts and actions under the charts."""

from collections.abc import Callable

from qtop_tui.console.charts.marks import Mark
from qtop_tui.console.lines import Line, Span
from qtop_tui.console.tones import SYMBOLS
from qtop_tui.console.widgets.columns import Column, cell


def mark_columns(now: Callable[[], float]) -> list[Column[Mark]]:
    return [
        Column("  What", _what, shrinks_to=17),
        Column("Began", lambda mark: cell(mark.began_text(now()))),
        Column("Ended", lambda mark: cell(mark.ended_text(), "plain" if mark.ended else mark.tone)),
        Column("For", lambda mark: cell(mark.duration_text()), numeric=True),
        Column("Task", lambda mark: cell(mark.task or "", "strong"), shrinks_to=14),
        Column("Message", lambda mark: cell(mark.message), shrinks_to=8),
    ]


def _what(mark: Mark) -> Line:
    return [Span(f"{SYMBOLS[mark.tone]} {mark.what}", mark.tone)]
