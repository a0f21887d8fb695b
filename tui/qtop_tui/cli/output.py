"""Prints JSON and tables. Outside text never reaches the terminal raw."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple

import click
import msgspec

from qtop.targets import Target
from qtop.text import timestamp
from qtop_tui.format import start_of

# JSON itself escapes only the C0 controls.
_UNSAFE = r"[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
_WIDEST_INNER_CELL = 60
_ROOM_FOR_LAST_CELL = 28
_NARROWEST_CELL = 8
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
    shrinks_to: int = 0  # It is cut to this width before any column goes.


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
    """Under their titles."""
    table = {column: [column.title, *map(column.cell, rows)] for column in least_widths}
    last, is_terminal, padded = [*table][-1], sys.stdout.isatty(), []
    for column, cells in table.items():
        widest = max(least_widths[column], *map(_width, cells))
        least_widths[column] = widest if column is last else min(_WIDEST_INNER_CELL, widest)
    narrowed = _narrowed(least_widths) if is_terminal else {}
    for column, cells in table.items():
        width = narrowed.get(column, least_widths[column])
        if column in narrowed:
            cells = [cell if _width(cell) <= width else f"{start_of(cell, width - 1)}…" for cell in cells]
        if column.is_number:
            cells = [" " * (width - _width(cell)) + cell for cell in cells]
        elif column is not last:
            cells = [cell + " " * (width - _width(cell)) for cell in cells]
        if column.state and is_terminal:
            cells[1:] = map(coloured, cells[1:], map(column.state, rows))
        padded.append(cells)
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _narrowed(widths: dict[Column, int]) -> dict[Column, int]:
    """The columns that may be cut share what the others leave. No id is cut, so each can be copied."""
    last = [*widths][-1]
    shared = [each for each in widths if each.shrinks_to or (each is last and not each.is_number)]
    room = _room_for(widths) - sum(width for each, width in widths.items() if each not in shared)
    narrowed: dict[Column, int] = {}
    for column in sorted(shared, key=widths.__getitem__):
        share = room // (len(shared) - len(narrowed))
        narrowed[column] = min(widths[column], max(share, _NARROWEST_CELL, len(column.title)))
        room -= narrowed[column]
    return narrowed


def _fitting(columns: list[Column], rows: Sequence[object]) -> list[Column]:
    if sys.stdout.isatty() and any(column.optional for column in columns):
        widths = {each: max(map(_width, [each.title, *map(each.cell, rows)])) for each in columns}
        for column in columns:
            if enough := column.shrinks_to or _ROOM_FOR_LAST_CELL * (column is columns[-1]):
                widths[column] = min(widths[column], enough)
        for column in sorted(columns, key=lambda each: -each.optional):
            if column.optional and sum(map(widths.__getitem__, columns)) > _room_for(columns):
                columns.remove(column)
    return columns


def _room_for(columns: Sized) -> int:
    return shutil.get_terminal_size().columns - 2 * (len(columns) - 1)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
