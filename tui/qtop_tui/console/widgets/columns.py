"""A table's columns: how each reads, how it sorts, and how they share the width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from qtop_tui.console.lines import Line, Span, Tone
from qtop_tui.format import UNKNOWN, count

Row = TypeVar("Row")

_WIDEST_GAP = 4


@dataclass(frozen=True, eq=False)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], Line]
    sort: Callable[[Row], Any] | None = None
    numeric: bool = False  # Aligned right, and sorted largest first.
    shrinks_to: int | None = None  # Only such a column is ever cut, and only such a one takes spare width.
    optional: int = 0  # Where room is short, the highest goes first. 0 always stays.


def cell(text: str, tone: Tone = "plain") -> Line:
    return [Span(text, "muted" if text == UNKNOWN else tone)]


def count_column(
    title: str, value: Callable[[Row], int | None], tone: Tone = "plain", optional: int = 0
) -> Column[Row]:
    """Counts, in `tone` unless they are zero."""

    def show(row: Row) -> Line:
        number = value(row)
        return cell(count(number), tone if number else "muted")

    return Column(title, show, value, numeric=True, optional=optional)


@dataclass(frozen=True)
class Order(Generic[Row]):
    column: Column[Row] | None = None  # None keeps the rows as they came.
    reverse: bool = False

    @property
    def descends(self) -> bool:
        return self.reverse != bool(self.column and self.column.numeric)

    def next_of(self, columns: Sequence[Column[Row]]) -> "Order[Row]":
        choices = [None, *(column for column in columns if column.sort)]
        return Order(choices[(choices.index(self.column) + 1) % len(choices)])

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Unknown values go last, in either direction."""
        if self.column is None or (value := self.column.sort) is None:
            return rows[::-1] if self.reverse else rows
        known = sorted([row for row in rows if value(row) is not None], key=value, reverse=self.descends)
        return known if len(known) == len(rows) else known + [row for row in rows if value(row) is None]


def share_width(wanted: dict[Column[Row], int], room: int) -> tuple[dict[Column[Row], int], int]:
    """The columns that fit, with their widths, and the gap that follows each."""
    widths = {column: min(want, column.shrinks_to or want) for column, want in wanted.items()}

    def spare(gap: int) -> int:
        return room - sum(widths.values()) - gap * len(widths)

    for column in sorted(wanted, key=lambda column: -column.optional):
        if column.optional and spare(2) < 0:
            del widths[column]
    elastic = [column for column in widths if column.shrinks_to]
    gap = 2 if spare(2) >= 0 else 1
    while spare(gap) > 0 and (short := [column for column in elastic if widths[column] < wanted[column]]):
        for column in short[: spare(gap)]:
            widths[column] += 1
    while gap < _WIDEST_GAP and spare(gap + 1) >= 0:
        gap += 1
    left, weight = max(0, spare(gap)), sum(wanted[column] for column in elastic)
    for column in elastic:
        widths[column] += left * wanted[column] // weight
    return widths, gap
