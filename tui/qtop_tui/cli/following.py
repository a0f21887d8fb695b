"""Follows a job's output through its attempts, and through lost connections."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import click

from qtop.errors import Unavailable
from qtop.model import Output
from qtop.monitor import Monitor
from qtop.text import clean

T = TypeVar("T")

_FIRST_POLL_AFTER_S, _POLL_EVERY_S = 0.01, 0.25
_RETRY_EVERY_S = 2
_REST_FACTOR, _LONGEST_REST_S = 5, 1  # A long output is masked whole at each read.
_REMEMBERED_LINES = 1000


class Follower:
    def __init__(self, monitor: Monitor, job_id: str, *, reveal: bool = False, patience_s: float) -> None:
        """It gives up on a target that has been out of reach for `patience_s`."""
        self._monitor, self._job_id, self._reveal, self._patience_s = monitor, job_id, reveal, patience_s

    def changes(self, latest: Output, *, is_chosen: bool = False) -> Iterator[Output]:
        """Until the job ends, or the chosen attempt does."""
        rest_s = _FIRST_POLL_AFTER_S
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
            time.sleep(rest_s)
            began = time.monotonic()
            latest = self.read(attempt, cursor)
            took_s = time.monotonic() - began
            rest_s = min(max(min(1.5 * rest_s, _POLL_EVERY_S), _REST_FACTOR * took_s), _LONGEST_REST_S)

    def read(self, attempt: int, cursor: str | None = None) -> Output:
        """Attempt 0 is the first, whether or not that has begun."""
        found = self.patiently(
            lambda: self._monitor.output(self._job_id, attempt or None, cursor, reveal=self._reveal)
        )
        return self.read(1) if found.attempt > 1 and not attempt else found

    def patiently(self, read: Callable[[], T]) -> T:
        failing_since = None
        while True:
            try:
                return read()
            except Unavailable as error:
                if failing_since is None:
                    failing_since = time.monotonic()
                    note(f"{error} Trying again.")
                elif time.monotonic() - failing_since > self._patience_s:
                    raise
                time.sleep(_RETRY_EVERY_S)


class Printer:
    """Prints each line once it is whole. A terminal is also shown the unfinished one."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._lines: list[str] = []  # The latest.
        self._attempt = 0

    def add(self, change: Output) -> None:
        if change.attempt != self._attempt:
            self.finish()
            if self._attempt:
                note(f"Attempt {change.attempt}:")
            self._attempt = change.attempt
        if not change.lines:
            return
        kept = max(0, len(self._lines) - change.replaces)
        replaced = self._lines[kept:-1]
        whole = [
            line for place, line in enumerate(change.lines[:-1]) if replaced[place : place + 1] != [line]
        ]
        self._lines = [*self._lines[:kept], *change.lines][-_REMEMBERED_LINES:]
        self._write("".join(f"{shown(line)}\n" for line in whole))
        if self._is_terminal:
            # With wrapping off, so that one row holds it and can be cleared.
            click.echo(f"\x1b[?7l{shown(change.lines[-1])}\x1b[?7h", nl=False)

    def finish(self) -> None:
        self._write(f"{shown(self._lines[-1])}\n" if self._lines and self._lines[-1] else "")
        self._lines = []

    def _write(self, text: str) -> None:
        click.echo(f"\r\x1b[K{text}" if self._is_terminal else text, nl=False)


def shown(line: str) -> str:
    return "\t".join([clean(part, sys.maxsize) for part in line.split("\t")])


def note(text: str) -> None:
    click.echo(clean(text), err=True)
