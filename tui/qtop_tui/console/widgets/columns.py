"""A table's columns: how each reads, and how it sorts."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct

from qtop_tui.console.lines import Line, Span, Tone
from qtop_tui.format import UNKNOWN, ago, count, short_clock

Row = TypeVar("Row")


class Column(Struct, Generic[Row], frozen=True, eq=False):
    title: str
    cell: Callable[[Row], Line]
    sort: Callable[[Row], Any] | None = None
    numeric: bool = False  # Aligned right, and sorted largest first.
    ticks: bool = False  # It changes every second, so it is repainted apart from what is left of it.
    shrinks_to: int | None = None  # Only such a column is ever cut, and only such a one takes spare width.
    optional: int = 0  # Where room is short, the highest goes first. 0 always stays.
    cuts_middle: bool = False  # Cut in the middle, not at the end.


def cell(text: str, tone: Tone = "plain") -> Line:
    return [Span(text, "muted" if text == UNKNOWN else tone)]


def clock_cell(iso_time: str | None, age_s: float | None) -> Line:
    """A clock time, or where the source gives none, the age."""
    return cell(short_clock(iso_time) if iso_time else ago(age_s))


def count_column(
    title: str, value: Callable[[Row], int | None], tone: Tone = "plain", optional: int = 0
) -> Column[Row]:
    """Counts, in `tone` unless they are zero."""

    def show(row: Row) -> Line:
        number = value(row)
        return cell(count(number), tone if number else "muted")

    return Column(title, show, value, numeric=True, optional=optional)


class Order(Struct, Generic[Row], frozen=True):
    column: Column[Row] | None = None  # None keeps the rows as they came.
    reverse: bool = False

    @property
    def descends(self) -> bool:
        return self.reverse != bool(self.column and self.column.numeric)

    def next_of(self, columns: Sequence[Column[Row]]) -> "Order[Row]":
        choices = [None, *(column for column in columns if column.sort)]
        current = choices.index(self.column) if self.column in choices else 0
        return Order(choices[(current + 1) % len(choices)])

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Unknown values go last, in either direction."""
        if self.column is None or (value := self.column.sort) is None:
            return rows[::-1] if self.reverse else rows
        known = sorted([row for row in rows if value(row) is not None], key=value, reverse=self.descends)
        return known if len(known) == len(rows) else known + [row for row in rows if value(row) is None]
