"""qtop output: what a job has printed, and with --follow, what it prints next."""

import sys
import time
from collections.abc import Iterator

import click

from qtop.errors import Unavailable
from qtop.model import Output
from qtop.monitor import Monitor
from qtop.text import clean
from qtop_tui.cli.options import with_monitor

_POLL_EVERY_S = 0.25
_RETRY_EVERY_S = 2
_REST_FACTOR, _LONGEST_REST_S = 5, 1  # A long output is masked whole at each read.
_GIVE_UP_AFTER_S = 300
_REMEMBERED_LINES = 1000


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on printing, through retries, until the job ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="By default, the latest.")
@click.option("--reveal", is_flag=True, help="Show secrets, which are otherwise masked.")
@with_monitor
def output(monitor: Monitor, job_id: str, follow: bool, attempt: int | None, reveal: bool) -> None:
    """Print a job's output, even while it runs."""
    first = monitor.output(job_id, attempt, reveal=reveal)
    if not follow:
        _print_whole(monitor, job_id, first, is_chosen=attempt is not None)
        return
    if not first.attempt and not first.is_final:
        _note(f"Job {job_id} is {first.state}. Waiting for it to start.")
    printer, shown = _Printer(), first.attempt
    for change in _changes(monitor, job_id, first, reveal=reveal, is_chosen=attempt is not None):
        if change.attempt != shown:
            printer.finish()
            if shown:
                _note(f"Attempt {change.attempt}:")
            printer, shown = _Printer(), change.attempt
        printer.add(change)
    printer.finish()
    if change.state != "processed" and attempt is None:
        _note(f"Job {job_id} is {change.state}.")


def _print_whole(monitor: Monitor, job_id: str, found: Output, *, is_chosen: bool) -> None:
    if text := "\n".join(map(_shown, found.lines)).removesuffix("\n"):
        click.echo(text)
    elif not found.attempt:
        _note(f"Job {job_id} is {found.state}, and has not run.")
    elif found.is_running:
        _note(f"Job {job_id} has printed nothing yet.")
    elif monitor.job(job_id).runs is None:
        _note(f"No output was kept for this attempt of job {job_id}.")
    else:
        _note(f"Job {job_id} printed nothing.")
    if found.attempts > 1 and not is_chosen:
        _note(f"That was attempt {found.attempt}. For an earlier one, use --attempt.")


def _changes(
    monitor: Monitor, job_id: str, latest: Output, *, reveal: bool, is_chosen: bool
) -> Iterator[Output]:
    """Until the job ends, or the chosen attempt does."""
    took_s = 0.0
    while True:
        yield latest
        if latest.is_running:
            attempt, cursor = latest.attempt, latest.cursor
        elif is_chosen or (latest.attempt == latest.attempts and latest.is_final):
            return
        elif latest.attempt < latest.attempts:
            attempt, cursor = latest.attempt + 1, None
        else:
            attempt, cursor = latest.attempt, latest.cursor if latest.attempt else None
        time.sleep(min(max(_POLL_EVERY_S, _REST_FACTOR * took_s), _LONGEST_REST_S))
        began = time.monotonic()
        latest = _read_patiently(monitor, job_id, attempt, cursor, reveal=reveal)
        took_s = time.monotonic() - began


def _read_patiently(
    monitor: Monitor, job_id: str, attempt: int, cursor: str | None, *, reveal: bool
) -> Output:
    failing_since = None
    while True:
        try:
            found = monitor.output(job_id, attempt or None, cursor, reveal=reveal)
            # Several attempts may have begun while it waited for the first.
            return monitor.output(job_id, 1, reveal=reveal) if found.attempt > max(1, attempt) else found
        except Unavailable as error:
            if failing_since is None:
                failing_since = time.monotonic()
                _note(f"{error} Trying again.")
            elif time.monotonic() - failing_since > _GIVE_UP_AFTER_S:
                raise
            time.sleep(_RETRY_EVERY_S)


class _Printer:
    """Prints each line once it is whole. A terminal is also shown the unfinished one."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._lines: list[str] = []  # The latest.

    def add(self, change: Output) -> None:
        if not change.lines:
            return
        kept = max(0, len(self._lines) - change.replaces)
        replaced = self._lines[kept:-1]
        whole = [
            line for place, line in enumerate(change.lines[:-1]) if replaced[place : place + 1] != [line]
        ]
        self._lines = [*self._lines[:kept], *change.lines][-_REMEMBERED_LINES:]
        self._write("".join(f"{_shown(line)}\n" for line in whole))
        if self._is_terminal:
            # With wrapping off, so that one row holds it and can be cleared.
            click.echo(f"\x1b[?7l{_shown(change.lines[-1])}\x1b[?7h", nl=False)

    def finish(self) -> None:
        self._write(f"{_shown(self._lines[-1])}\n" if self._lines and self._lines[-1] else "")

    def _write(self, text: str) -> None:
        click.echo(f"\r\x1b[K{text}" if self._is_terminal else text, nl=False)


def _shown(line: str) -> str:
    return "\t".join([clean(part, sys.maxsize) for part in line.split("\t")])


def _note(text: str) -> None:
    click.echo(clean(text), err=True)
