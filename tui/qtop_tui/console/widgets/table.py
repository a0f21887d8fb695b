"""The one table. It formats only the rows in view, so its cost does not depend on how many there are."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic

from rich.segment import Segment
from textual import events
from textual.binding import BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.widget import Widget

from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Line, Span, centered, fitted, gap, width_of
from qtop_tui.console.palette import Ground
from qtop_tui.console.widgets.canvas import Drawing, Painted, action_at
from qtop_tui.console.widgets.columns import Column, Order, Row, share_width


class Seam(Widget):
    """Textual repaints from the nearest widget edge. Hidden under a table, this adds one at its figures."""

    BLANK = True


class Table(Painted, ScrollView, Generic[Row], can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("up,k", "step(-1)"),
        bind("down,j", "step(1)"),
        bind("pageup,ctrl+b", "page(-1)"),
        bind("pagedown,ctrl+f", "page(1)"),
        bind("home,g", "first"),
        bind("end,G", "last"),
    ]

    class Moved(Message):
        """The cursor or the scroll position has changed."""

    @dataclass
    class Clicked(Message):
        action: str

    def __init__(
        self, identify: Callable[[Row], Hashable], ground: Ground = "background", *, titled: bool = True
    ) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.cursor = 0
        self.second_line: Callable[[Row], Line] | None = None
        self.placeholder: Drawing = lambda width: []
        self.order: Order[Row] = Order()  # For the titles: rows come sorted.
        self.seam = Seam()
        self._identify = identify
        self._ground = ground
        self._title_height = int(titled)
        self._wanted: dict[Column[Row], int] = {}
        self._widths: dict[Column[Row], int] = {}
        self._gap = 1
        self._shared_for: object = None
        self._lines: list[Line] = []

    @property
    def selected(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def in_view(self) -> range:
        top = -(-round(self.scroll_y) // self._row_height)
        return range(min(top, len(self.rows)), min(top + self._page_rows, len(self.rows)))

    @property
    def _row_height(self) -> int:
        return 2 if self.second_line else 1

    @property
    def _page_rows(self) -> int:
        return max(1, (self.size.height - self._title_height) // self._row_height)

    def use_columns(self, columns: Sequence[Column[Row]]) -> None:
        if list(columns) != list(self._wanted):
            self._wanted = {column: len(column.title) for column in columns}

    def show(self, rows: Sequence[Row], *, from_top: bool = False) -> None:
        """Replace the rows. The cursor stays with its row, or failing that, in its place."""
        selected, before = self.selected, self.cursor
        self.rows = rows
        found = None if selected is None else self.find(self._identify(selected))
        self.cursor = 0 if from_top else max(0, min(before, len(rows) - 1)) if found is None else found
        self._scroll(to_cursor=from_top or self.cursor != before)

    def find(self, identity: Hashable) -> int | None:
        if self.cursor < len(self.rows) and self._identify(self.rows[self.cursor]) == identity:
            return self.cursor
        return next((at for at, each in enumerate(map(self._identify, self.rows)) if each == identity), None)

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))
        self._scroll(to_cursor=True)
        self.post_message(self.Moved())

    def action_step(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self._page_rows)

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(len(self.rows))

    def on_resize(self) -> None:
        self._scroll(to_cursor=True)

    def on_click(self, event: events.Click) -> None:
        if not self.rows or event.y >= len(self._lines):
            return
        action = action_at(self._lines[event.y], event.x)
        if event.y >= self._title_height:
            self.move_to(self.in_view.start + (event.y - self._title_height) // self._row_height)
            action = action or ("open" if event.chain == 2 else None)
        if action:
            self.post_message(self.Clicked(action))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.redraw()
        self.post_message(self.Moved())

    def paint(self) -> list[list[Segment]]:
        width = self.scrollable_content_region.width
        if width <= 0:
            return []
        self._lines = self._table_lines(width) if self.rows else self._placeholder_lines(width)
        grounds = [self._ground] * len(self._lines)
        if self.rows and self._title_height:
            grounds[0] = "surface"
        if self.cursor in self.in_view:
            y = self._title_height + (self.cursor - self.in_view.start) * self._row_height
            grounds[y : y + self._row_height] = ["cursor"] * self._row_height
        dimmed = self.dimmed and bool(self.rows)
        return [
            self.palette.paint(fitted(line, width), ground, dimmed=dimmed)
            for line, ground in zip(self._lines, grounds, strict=True)
        ]

    def _scroll(self, *, to_cursor: bool) -> None:
        hidden_rows = max(0, len(self.rows) - self._page_rows)
        self.virtual_size = Size(0, self.size.height + hidden_rows * self._row_height)
        top = min(self.in_view.start, hidden_rows)
        if to_cursor:
            top = max(min(top, self.cursor), self.cursor - self._page_rows + 1)
        if top * self._row_height == self.scroll_y:
            self.redraw()
        else:
            self.scroll_target_y = self.scroll_y = top * self._row_height

    def _placeholder_lines(self, width: int) -> list[Line]:
        lines = [centered(line, width) for line in self.placeholder(min(width - 4, 76))]
        return [*([] for _ in range((self.size.height - len(lines)) // 3)), *lines]

    def _table_lines(self, width: int) -> list[Line]:
        cells = [{column: column.cell(self.rows[at]) for column in self._wanted} for at in self.in_view]
        self._share_width(cells, width)
        lines = [self._titles()] if self._title_height else []
        for at, row in zip(self.in_view, cells, strict=True):
            marker = Span("▌", "accent") if at == self.cursor else gap(1)
            line, between = [marker], gap(self._gap)
            for column, size in self._widths.items():
                line += fitted(row[column], size, right=column.numeric)
                line.append(between)
            lines.append(line[:-1])
            if self.second_line:
                lines.append([marker, *self.second_line(self.rows[at])])
        return lines

    def _titles(self) -> Line:
        line = [gap(1)]
        for column, size in self._widths.items():
            is_sorted = self.order.column is column
            arrow = ("▼" if self.order.descends else "▲") if is_sorted else " "
            action = f"sort_by({column.title!r})" if column.sort else None
            title = Span(column.title + arrow, "accent" if is_sorted else "muted", action=action)
            line += [*fitted([title], size + 1, right=column.numeric), gap(self._gap - 1)]
        return line

    def _share_width(self, cells: list[dict[Column[Row], Line]], width: int) -> None:
        # A column never narrows for want of content, or the table would shiver as figures change.
        for column, wanted in self._wanted.items():
            self._wanted[column] = min(width, max([wanted, *(width_of(row[column]) for row in cells)]))
        if (basis := (width, *self._wanted.items())) == self._shared_for:
            return
        self._shared_for = basis
        self._widths, self._gap = share_width(self._wanted, width - 1)
        x = 1
        for column, size in self._widths.items():
            if column.numeric:
                break
            x += size + self._gap
        self.seam.styles.offset = (x, 0)
