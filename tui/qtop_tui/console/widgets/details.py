"""The pane under a table, with all that is known of the selected row."""

from msgspec import Struct
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content

from qtop.text import clean
from qtop_tui.console.widgets.canvas import Canvas, Drawing


class DetailsContent(Struct):
    title: str
    drawing: Drawing


class Details(VerticalScroll, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self.canvas = Canvas()
        self._title = ""

    def compose(self) -> ComposeResult:
        yield self.canvas

    def show(self, content: DetailsContent) -> None:
        if content.title != self._title:
            self._title = content.title
            self.border_title = Content(clean(content.title, 200))
            self.scroll_home(animate=False, immediate=True)
        self.canvas.show(content.drawing)

    def scroll_half_page(self, direction: int) -> None:
        self.scroll_relative(y=direction * max(1, self.size.height // 2), animate=False, immediate=True)

    def watch_show_vertical_scrollbar(self, overflows: bool) -> None:
        self.border_subtitle = "J/K scroll" if overflows else None
