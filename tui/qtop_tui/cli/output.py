"""Prints JSON and tables. Outside text never reaches the terminal raw."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import click
import msgspec

from qtop.targets import Target
from qtop.text import timestamp

# JSON itself escapes only the C0 controls.
_UNSAFE = r"[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
_WIDEST_INNER_CELL = 60
_ROOM_FOR_LAST_CELL = 30
_COLOURS = {
    **dict.fromkeys(("active", "ok", "processed"), "green"),
    **dict.fromkeys(("stale", "quiet", "warning", "failed", "paused", "stuck", "saturated"), "yellow"),
    **dict.fromkeys(("critical", "offline", "dead", "no_workers", "not_consuming", "failing"), "red"),
}


class Column(NamedTuple):
    title: str
    cell: Callable[[Any], str]  # Gives clean text.
    is_number: bool = False
    state: Callable[[Any], str] | None = None  # It chooses the cell's colour.
    optional: int = 0  # In a terminal that is too narrow, the highest goes first.


def print_json(value: object) -> None:
    sys.stdout.buffer.write(_json(value) + b"\n")
    sys.stdout.buffer.flush()


def print_json_list(pages: Iterable[Sequence[object]]) -> None:
    """One array, printed as its pages come. None of them is empty."""
    separator = b"["
    for page in pages:
        sys.stdout.buffer.write(separator + _json(page)[1:-1])
        separator = b","
    sys.stdout.buffer.write(b"[]\n" if separator == b"[" else b"]\n")
    sys.stdout.buffer.flush()


def _json(value: object) -> bytes:
    data = msgspec.json.encode(value)
    if not data.isascii() or b"\x7f" in data:
        data = re.sub(_UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
    return data


def print_failed_poll(error: object, status: str = "critical", target: Target | None = None) -> None:
    where = {"target": target.label, "context": target.context} if target else {}
    heading = {"schema": 1, "timestamp": timestamp(time.time()), **where}
    print_json(heading | {"status": status, "message": str(error), "error": str(error)})


def coloured(text: str, state: str) -> str:
    return click.style(text, fg=_COLOURS.get(state)) if sys.stdout.isatty() else text


def print_table(columns: Sequence[Column], rows: Sequence[object], when_empty: str) -> None:
    print_pages(columns, [rows] if rows else [], when_empty)


def print_pages(columns: Sequence[Column], pages: Iterable[Sequence[object]], when_empty: str) -> None:
    """One table, printed as its pages come. A column widens where a later page needs that."""
    widths: dict[Column, int] = {}
    for rows in pages:
        is_first = not widths
        widths = widths or dict.fromkeys(_fitting(list(columns), rows), 0)
        click.echo("\n".join(_lines(widths, rows)[0 if is_first else 1 :]))
    if not widths:
        click.echo(when_empty)


def _lines(least_widths: dict[Column, int], rows: Sequence[object]) -> list[str]:
    """Under their titles. Only the last column is cut to fit a terminal, so that ids can always be copied."""
    padded, used, is_terminal = [], 0, sys.stdout.isatty()
    for number, column in enumerate(least_widths, 1):
        cells = [column.title, *map(column.cell, rows)]
        widths = list(map(_width, cells))
        width = least_widths[column] = min(_WIDEST_INNER_CELL, max(least_widths[column], *widths))
        if number == len(least_widths) and not column.is_number:
            room = max(20, shutil.get_terminal_size().columns - used) if is_terminal else max(widths)
            cells = [
                cell if own <= room else _cut(cell, room) for cell, own in zip(cells, widths, strict=True)
            ]
        elif column.is_number:
            cells = [" " * (width - own) + cell for cell, own in zip(cells, widths, strict=True)]
        else:
            cells = [cell + " " * (width - own) for cell, own in zip(cells, widths, strict=True)]
        if column.state and is_terminal:
            cells[1:] = map(coloured, cells[1:], map(column.state, rows))
        padded.append(cells)
        used += width + 2
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _fitting(columns: list[Column], rows: Sequence[object]) -> list[Column]:
    if sys.stdout.isatty() and any(column.optional for column in columns):
        widths = {each: 2 + max(map(_width, [each.title, *map(each.cell, rows)])) for each in columns}
        widths[columns[-1]] = min(widths[columns[-1]], _ROOM_FOR_LAST_CELL)
        for column in sorted(columns, key=lambda each: -each.optional):
            if column.optional and sum(map(widths.__getitem__, columns)) > shutil.get_terminal_size().columns:
                columns.remove(column)
    return columns


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"
