"""A table that formats only the rows in view, so its cost does not depend on how many there are."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Generic

from textual import events
from textual.binding import BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Line, Span, centered, fitted, gap
from qtop_tui.console.painter import Background
from qtop_tui.console.widgets.canvas import Drawing, LineWidget, action_at
from qtop_tui.console.widgets.column_layout import Cells, ColumnLayout
from qtop_tui.console.widgets.columns import Column, Order, Row


class Seam(Widget):
    """An invisible widget under a table, whose left edge marks where a column starts.

    Textual sends the terminal a changed line from the nearest widget edge onwards. Without these edges,
    each ticking age would resend its whole row: over four times the bytes.
    """

    BLANK = True


class Seamed(Widget):
    """Holds a table over its seams."""

    BLANK = True


class Table(LineWidget, ScrollView, Generic[Row], can_focus=True, inherit_bindings=False):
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
        self,
        identify: Callable[[Row], Hashable],
        background: Background = "background",
        *,
        titled: bool = True,
    ) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.cursor = 0
        self.marks: set[Hashable] = set()  # Only ever of rows that are listed.
        self.second_line: Callable[[Row], Line] | None = None
        self.placeholder: Drawing = lambda width: []
        self.on_move: Callable[[], object] | None = None  # Unlike `Moved`, in time for the same frame.
        self.order: Order[Row] = Order()  # For the titles: rows come sorted.
        self.seams = Seam(), Seam()
        self._identify = identify
        self._background = background
        self._title_height = int(titled)
        self._column_layout: ColumnLayout[Row] = ColumnLayout()
        self._width = 0
        # By row number, for the rows in view. Moving the cursor formats only what comes into view.
        self._cells: dict[int, Cells[Row]] = {}
        self._strips: dict[tuple[int, bool], list[Strip]] = {}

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
        if columns != self._column_layout.columns:
            self._column_layout, self._cells = ColumnLayout(columns), {}

    def show(self, rows: Sequence[Row], *, from_top: bool = False) -> None:
        """Replace the rows. The cursor stays with its row, or failing that, in its place."""
        selected, before = self.selected, self.cursor
        self.rows, self._cells = rows, {}
        if self.marks:
            self.marks.intersection_update(map(self._identify, rows))
        found = None if from_top or selected is None else self.find(self._identify(selected))
        if found is None:
            found = 0 if from_top else max(0, min(before, len(rows) - 1))
        self.cursor = found
        self._scroll(to_cursor=from_top or found != before)

    def find(self, identity: Hashable) -> int | None:
        if self.cursor < len(self.rows) and self._identify(self.rows[self.cursor]) == identity:
            return self.cursor
        return next((at for at, each in enumerate(map(self._identify, self.rows)) if each == identity), None)

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))
        self._scroll(to_cursor=True)
        if self.on_move:
            self.on_move()
        self.post_message(self.Moved())

    def marked_rows(self) -> list[Row]:
        return [row for row in self.rows if self._identify(row) in self.marks] if self.marks else []

    def toggle_mark(self) -> None:
        if self.rows:
            self.marks ^= {self._identify(self.rows[self.cursor])}
            self._strips = {}
            self.action_step(1)

    def clear_marks(self) -> None:
        self.marks, self._strips = set(), {}
        self.redraw()

    def action_step(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self._page_rows)

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(len(self.rows))

    def fit(self) -> None:
        self._scroll(to_cursor=True)

    def on_click(self, event: events.Click) -> None:
        at = self.in_view.start + (event.y - self._title_height) // self._row_height
        if self.rows and event.y < self._title_height:
            action = action_at(self._column_layout.titles(self.order), event.x - 1)
        elif at in self._cells:
            action = action_at(self._column_layout.line(self._cells[at]), event.x - 1)
            action = action or ("open" if event.chain == 2 or not self._title_height else None)
            self.move_to(at)
        else:
            return
        if action:
            self.post_message(self.Clicked(action))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.redraw()
        self.post_message(self.Moved())

    def paint(self) -> list[Strip]:
        # Not Textual's figure, which learns of the scrollbar later: the table would shift at the next poll.
        scrollbar = self.styles.scrollbar_size_vertical if len(self.rows) > self._page_rows else 0
        width = self._width = self.size.width - scrollbar
        if width <= 0:
            return []
        if not self.rows:
            return self._paint_lines(self._placeholder_lines(width), self._background)
        self._format_rows_in_view(width)
        titles = [[gap(1), *self._column_layout.titles(self.order)]] * self._title_height
        keys, known = [(at, at == self.cursor) for at in self.in_view], self._strips
        self._strips = {key: known.get(key) or self._paint_row(*key) for key in keys}
        return [*self._paint_lines(titles, "surface"), *chain.from_iterable(self._strips.values())]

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

    def _format_rows_in_view(self, width: int) -> None:
        known = self._cells
        fresh = {at: self._column_layout.cells(self.rows[at]) for at in self.in_view if at not in known}
        self._cells = {at: known[at] if at in known else fresh[at] for at in self.in_view}
        if self._column_layout.fit(fresh.values(), width - 1) or not known:
            self._strips = {}
            for seam, start in zip(self.seams, self._column_layout.seam_offsets, strict=True):
                seam.styles.offset = (1 + start, 0)

    def _paint_row(self, at: int, is_cursor: bool) -> list[Strip]:
        marker = Span("▌", "accent") if is_cursor else gap(1)
        lines = [[marker, *self._column_layout.line(self._cells[at])]]
        if self._identify(self.rows[at]) in self.marks:
            tinted = (span if span.filled else Span(span.text, "accent") for span in lines[0][1:])
            lines = [[Span("✔", "accent", filled=True), *tinted]]
        if self.second_line:
            lines.append([marker, *self.second_line(self.rows[at])])
        return self._paint_lines(lines, "cursor" if is_cursor else self._background)

    def _paint_lines(self, lines: list[Line], background: Background) -> list[Strip]:
        dimmed = self.dimmed and bool(self.rows)
        return [self.painter.paint(fitted(line, self._width), background, dimmed=dimmed) for line in lines]
