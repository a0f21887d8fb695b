"""Prints the console's charts."""

import os
import shutil
import sys
import time
from functools import partial

import click

from qtop.model import HistoryFilter
from qtop.monitor import Monitor
from qtop.text import clean
from qtop_tui.cli.output import Column, print_table
from qtop_tui.console.charset import spelling_for
from qtop_tui.console.charts.marks import Mark
from qtop_tui.console.charts.stack import Stack
from qtop_tui.console.charts.timeline import SHORTEST_WINDOW_S, WHO_RECORDS, Timeline
from qtop_tui.console.lines import Line, Span, cropped

_HEIGHT = 30
_LEAST_WIDTH = 40
_MOST_MARKS = 30
_COLOURS = {"accent": "cyan", "ok": "green", "warning": "yellow", "critical": "red"}


def print_charts(monitor: Monitor, wanted: HistoryFilter, *, fits_to_records: bool) -> None:
    width, now = max(_LEAST_WIDTH, shutil.get_terminal_size().columns), time.time()
    stack, until = Stack(width, _HEIGHT), min(wanted.until or now, now)
    read = partial(Timeline.read, monitor, wanted.queue, wanted.task, now=now, width=stack.plot_width)
    timeline = read((wanted.since, until))
    if fits_to_records and timeline.earliest and timeline.earliest > wanted.since:
        timeline = read((min(timeline.earliest, until - SHORTEST_WINDOW_S), until))
    if not (timeline.rows or timeline.marks):
        click.echo(f"Nothing was recorded {timeline.description}. {WHO_RECORDS}")
        return
    names = [f"{kind} {name}" for kind, name in (("task", wanted.task), ("queue", wanted.queue)) if name]
    title = [
        Span(f"History of {' in '.join(names) or 'all queues'}", "strong"),
        Span(f" {timeline.description}"),
    ]
    spell = spelling_for(sys.stdout)
    click.echo(spell("\n".join(_styled(cropped(line, width)) for line in [title, *stack.draw(timeline), []])))
    _print_marks(timeline.marks, now)


def _styled(line: Line) -> str:
    if os.environ.get("NO_COLOR") or not sys.stdout.isatty():
        return "".join(span.text for span in line).rstrip()
    return "".join(
        click.style(
            span.text,
            fg=_COLOURS.get(span.tone),
            bold=span.tone == "strong" or None,
            dim=span.tone in ("muted", "border") or None,
        )
        for span in line
    )


def _print_marks(marks: list[Mark], now: float) -> None:
    columns = [
        Column("Began", lambda mark: mark.began_text(now)),
        Column("Ended", Mark.ended_text),
        Column("For", Mark.duration_text, is_number=True),
        Column("What", lambda mark: clean(mark.what)),
        Column("Task", lambda mark: clean(mark.task or "")),
        Column("Message", lambda mark: clean(mark.message)),
    ]
    shown = sorted(marks[:_MOST_MARKS], key=lambda mark: mark.began)
    print_table(columns, shown, "No alerts or actions in this time.")
    if len(marks) > _MOST_MARKS:
        click.echo(f"Showing {_MOST_MARKS} of {len(marks):,}. For the others, see: qtop log", err=True)
