"""qtop [TARGET]...: the console, or the same facts as JSON or tables."""

import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

import click

from qtop.config import load_settings
from qtop.errors import BadInput, QtopError, outcome_of
from qtop.fleet import Fleet, open_monitors
from qtop.model import JudgedSnapshot
from qtop.monitor import Monitor
from qtop_tui.cli.options import as_json, console_options, fleet_options, require_typed_well
from qtop_tui.cli.output import print_failed_poll, print_json


@click.command(hidden=True)
@click.argument("given", metavar="[TARGET]...", nargs=-1)
@as_json
@click.option("--watch", "keeps_going", is_flag=True, help="With --json: print one line for each poll.")
@console_options
@fleet_options
def console(
    given: tuple[str, ...],
    targets: tuple[str, ...],
    as_json: bool,
    keeps_going: bool,
    interval: int | None,
    theme: str | None,
    **choice: Any,
) -> int:
    if given and targets:
        raise BadInput("Give targets one way: as arguments, or with --target.")
    if keeps_going and not as_json:
        raise BadInput("--watch goes with --json. Without either, the console keeps watching.")
    try:
        settings = load_settings()
        require_typed_well(given or (targets if targets[1:] else ()), settings)
        monitors = open_monitors(given or targets, settings, records=keeps_going or not as_json, **choice)
    except QtopError as error:
        if not as_json:
            raise
        print_failed_poll(error)
        return 1
    return _print_lines(monitors, interval, keeps_going) if as_json else show(monitors, interval, theme)


def show(monitors: Sequence[Monitor], interval_ms: int | None, theme: str | None) -> int:
    """It closes the monitors."""
    if sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb":
        from qtop_tui.console.launch import run_console

        run_console(monitors, interval_ms=interval_ms, theme=theme)
        return 0
    from qtop_tui.cli.tables import print_fleet, print_snapshot

    outcomes: dict[Monitor, JudgedSnapshot | QtopError] = {}
    fleet = Fleet(monitors, lambda monitor: outcomes.update({monitor: outcome_of(monitor.poll)}))
    fleet.wait()
    if fleet.monitors[1:]:
        print_fleet({monitor.target: outcomes[monitor] for monitor in fleet.monitors})
    elif isinstance(outcome := outcomes[fleet.monitors[0]], QtopError):
        raise outcome
    else:
        print_snapshot(outcome)
    return int(any(isinstance(each, QtopError) for each in outcomes.values()))


def _print_lines(monitors: Sequence[Monitor], interval_ms: int | None, keeps_going: bool) -> int:
    """Each as it comes, so that a slow target delays no other."""
    from queue import SimpleQueue

    outcomes: SimpleQueue[tuple[Monitor, JudgedSnapshot | QtopError] | None] = SimpleQueue()
    printed = threading.Semaphore(len(monitors))  # A reader that stalls must not fill memory.

    def poll(monitor: Monitor) -> None:
        while True:
            began = time.monotonic()
            outcome = outcome_of(monitor.poll)
            printed.acquire()
            outcomes.put((monitor, outcome))
            if not keeps_going:
                return
            time.sleep(monitor.rest_s(time.monotonic() - began, interval_ms))

    def poll_all() -> None:
        fleet = Fleet(monitors, poll)
        if keeps_going:
            fleet.keep_looking()
        fleet.wait()
        outcomes.put(None)

    threading.Thread(target=poll_all, daemon=True).start()
    has_failed = False
    for monitor, outcome in iter(outcomes.get, None):
        if isinstance(outcome, QtopError):
            print_failed_poll(outcome, target=monitor.target)
            has_failed = True
        else:
            print_json(outcome)
        printed.release()
    return int(has_failed)
