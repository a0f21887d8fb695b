"""Rows in a table, narrowed by a typed filter and sorted by a column."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, Generic

from textual.widget import Widget
from textual.widgets import Input

from qtop.text import plural
from qtop_tui.console.widgets.columns import Column, Order, Row
from qtop_tui.console.widgets.filter_box import FilterBox
from qtop_tui.console.widgets.table import Table


class Listing(Widget, Generic[Row]):
    NOUN: ClassVar[str]
    BLANK = True  # Its children cover it.

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[Row] | None = None  # Before filter and sort. None until they have loaded.
        self.filter_text = ""
        self.table: Table[Row] = Table(self.identify)
        self._filter_box = FilterBox()

    def identify(self, row: Row) -> Hashable:
        raise NotImplementedError

    def columns(self) -> Sequence[Column[Row]]:
        raise NotImplementedError

    def searchable(self, row: Row) -> str:
        raise NotImplementedError

    def _show(self, rows: Sequence[Row], *, from_top: bool = False) -> None:
        raise NotImplementedError

    def _redraw_around_table(self) -> None:
        raise NotImplementedError

    @property
    def is_filtering(self) -> bool:
        return self._filter_box.display

    def set_rows(self, rows: Sequence[Row] | None, *, from_top: bool = False) -> None:
        self.rows = rows
        self._show(self.table.order.apply(self.matching(rows or ())), from_top=from_top)

    def matching(self, rows: Sequence[Row]) -> Sequence[Row]:
        searchable = self.searchable
        for word in self.filter_text.lower().split():
            rows = [row for row in rows if word in searchable(row).lower()]
        return rows

    def set_filter(self, text: str) -> None:
        self.filter_text = text
        self._fill_filter_box()
        self.filter_changed()

    def clear_filter(self) -> None:
        self._set_filtering(False)
        self.set_filter("")

    def filter_changed(self) -> None:
        self.set_rows(self.rows, from_top=self.table.cursor == 0)

    def filter_hint(self) -> str:
        """For the footer, while the filter is typed."""
        return ""

    async def keep_filter(self) -> None:
        await self._filter_box.caught_up()
        self.on_input_changed()
        self._set_filtering(False)

    def select(self, identity: Hashable) -> None:
        self.set_filter("")
        if (index := self.table.find(identity)) is not None:
            self.table.move_to(index)

    def sort(self, order: Order[Row]) -> None:
        self.table.order = order
        self.set_rows(self.rows, from_top=self.table.cursor == 0)

    def summary(self) -> str:
        known, shown = plural(len(self.rows or ()), self.NOUN), len(self.table.rows)
        return f"Showing {shown:,} of {known}" if self.filter_text.strip() else known

    async def action_filter(self) -> None:
        if not self._filter_box.is_attached:  # Only now, to keep the console's start short.
            await self.query_one(".toolbar").mount(self._filter_box, before=0)
            self._fill_filter_box()
        self._set_filtering(True)

    def action_sort(self) -> None:
        self.sort(self.table.order.next_of(self.columns()))

    def action_sort_by(self, title: str) -> None:
        column = next(column for column in self.columns() if column.title == title)
        self.sort(Order(column, reverse=self.table.order == Order(column)))

    def action_reverse(self) -> None:
        if any(column.sort for column in self.columns()):
            self.sort(Order(self.table.order.column, not self.table.order.reverse))

    def on_input_changed(self) -> None:
        if self._filter_box.value != self.filter_text:
            self.filter_text = self._filter_box.value
            self.filter_changed()

    def on_descendant_focus(self) -> None:
        if self.is_filtering and self.screen.focused is self.table:
            self._set_filtering(False)

    def _fill_filter_box(self) -> None:
        if self._filter_box.is_attached:
            with self.prevent(Input.Changed):
                self._filter_box.value = self.filter_text
            self._filter_box.cursor_position = len(self.filter_text)

    def _set_filtering(self, filtering: bool) -> None:
        self._filter_box.display = filtering
        self.screen.set_focus(self._filter_box if filtering else self.table)
        self._redraw_around_table()
