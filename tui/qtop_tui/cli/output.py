"""Prints JSON and tables. Outside text never reaches the terminal raw."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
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
    data = msgspec.json.encode(value)
    if not data.isascii() or b"\x7f" in data:
        data = re.sub(_UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
    sys.stdout.buffer.write(data + b"\n")
    sys.stdout.buffer.flush()


def print_failed_poll(error: object, status: str = "critical", target: Target | None = None) -> None:
    where = {"target": target.label, "context": target.context} if target else {}
    heading = {"schema": 1, "timestamp": timestamp(time.time()), **where}
    print_json(heading | {"status": status, "message": str(error), "error": str(error)})


def coloured(text: str, state: str) -> str:
    return click.style(text, fg=_COLOURS.get(state)) if sys.stdout.isatty() else text


def print_table(columns: Sequence[Column], rows: Sequence[object], when_empty: str) -> None:
    """Only the last column is cut to fit a terminal, so that ids can always be copied."""
    if not rows:
        click.echo(when_empty)
        return
    padded, used = [], 0
    columns = _fitting(list(columns), rows)
    for column in columns:
        cells = [column.title, *map(column.cell, rows)]
        widths = list(map(_width, cells))
        width = min(_WIDEST_INNER_CELL, max(widths))
        if column is columns[-1] and not column.is_number:
            room = max(20, shutil.get_terminal_size().columns - used) if sys.stdout.isatty() else max(widths)
            cells = [
                cell if own <= room else _cut(cell, room) for cell, own in zip(cells, widths, strict=True)
            ]
        elif column.is_number:
            cells = [" " * (width - own) + cell for cell, own in zip(cells, widths, strict=True)]
        else:
            cells = [cell + " " * (width - own) for cell, own in zip(cells, widths, strict=True)]
        if column.state:
            cells[1:] = map(coloured, cells[1:], map(column.state, rows))
        padded.append(cells)
        used += width + 2
    click.echo("\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True)))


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
