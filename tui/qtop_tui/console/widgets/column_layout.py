"""How a table's columns share its width."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Generic

from qtop_tui.console.lines import Line, Span, elided, fitted, gap, width_of
from qtop_tui.console.widgets.columns import Column, Order, Row

Cells = dict[Column[Row], Line]

_WIDEST_GAP = 4


class ColumnLayout(Generic[Row]):
    """A column grows to fit what it has shown, and never narrows again, so that the table holds still."""

    def __init__(self, columns: Sequence[Column[Row]] = ()) -> None:
        self.columns = columns
        self._wanted = {column: len(column.title) for column in columns}
        self._widths: dict[Column[Row], int] = {}
        self._gap = 1
        self._room = 0

    @property
    def seam_offsets(self) -> list[int]:
        """Where the columns start that change often: the numbers, and the ages that tick."""
        return [self._start_of(lambda column: column.numeric), self._start_of(lambda column: column.ticks)]

    def _start_of(self, is_first: Callable[[Column[Row]], bool]) -> int:
        before = takewhile(lambda column: not is_first(column), self._widths)
        return sum(self._widths[column] + self._gap for column in before)

    def cells(self, row: Row) -> Cells[Row]:
        return {column: column.cell(row) for column in self.columns}

    def fit(self, rows: Iterable[Cells[Row]], room: int) -> bool:
        """Make room for these rows too. True if a column may have moved."""
        changed, self._room = room != self._room, room
        for cells in rows:
            for column, cell in cells.items():
                if (width := min(room, width_of(cell))) > self._wanted[column]:
                    self._wanted[column], changed = width, True
        if changed:
            self._allot_widths()
        return changed

    def line(self, cells: Cells[Row]) -> Line:
        line: Line = []
        between = gap(self._gap)
        for column, width in self._widths.items():
            cell = cells[column]
            if column.cuts_middle and width_of(cell) > width:
                cell = [Span(elided(span.text, width), span.tone) for span in cell]
            line += fitted(cell, width, right=column.numeric)
            line.append(between)
        return line[:-1]

    def titles(self, order: Order[Row]) -> Line:
        line: Line = []
        for column, width in self._widths.items():
            is_sorted = order.column is column
            arrow = ("▼" if order.descends else "▲") if is_sorted else " "
            action = f"sort_by({column.title!r})" if column.sort else None
            title = Span(column.title + arrow, "accent" if is_sorted else "muted", action=action)
            line += [*fitted([title], width + 1, right=column.numeric), gap(self._gap - 1)]
        return line

    def _allot_widths(self) -> None:
        """Drop optional columns that do not fit. Spare width goes to cut text, then gaps, then padding."""
        wanted = self._wanted
        widths = self._widths = {each: min(want, each.shrinks_to or want) for each, want in wanted.items()}
        for column in sorted(wanted, key=lambda column: -column.optional):
            if column.optional and self._spare(2) < 0:
                del widths[column]
        self._gap = 2 if self._spare(2) >= 0 else 1
        elastic = [column for column in widths if column.shrinks_to]
        while (spare := self._spare(self._gap)) > 0 and (
            cut := [c for c in elastic if widths[c] < wanted[c]]
        ):
            for column in cut[:spare]:
                widths[column] += 1
        while self._gap < _WIDEST_GAP and self._spare(self._gap + 1) >= 0:
            self._gap += 1
        spare, weight = max(0, self._spare(self._gap)), sum(wanted[column] for column in elastic) or 1
        for column in elastic:
            widths[column] += spare * wanted[column] // weight

    def _spare(self, gap_width: int) -> int:
        return self._room - sum(self._widths.values()) - gap_width * len(self._widths)
