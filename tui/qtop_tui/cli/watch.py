"""qtop [TARGET]: the console, or the same facts as JSON or tables."""

import os
import sys
import time
from typing import Any

import click

from qtop.config import load_settings
from qtop.errors import BadInput, NotFound, QtopError, suggestion
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.cli import MODULE_OF
from qtop_tui.cli.options import as_json, console_options, target_options
from qtop_tui.cli.output import print_failed_poll, print_json


@click.command(hidden=True)
@click.argument("given", metavar="[TARGET]", required=False)
@as_json
@click.option("--watch", "keeps_going", is_flag=True, help="With --json: print one line for each poll.")
@console_options
@target_options
def watch(
    given: str | None,
    target: str | None,
    as_json: bool,
    keeps_going: bool,
    interval: int | None,
    theme: str | None,
    **access: Any,
) -> int:
    if given is not None and target is not None:
        raise BadInput("Give the target once: as an argument, or with --target.")
    if keeps_going and not as_json:
        raise BadInput("--watch goes with --json. Without either, the console keeps watching.")
    try:
        if given and given.isalpha() and not os.path.exists(given):  # noqa: PTH110
            raise NotFound(
                f"'{given}' is neither a command nor a store.{suggestion(given, [*MODULE_OF, 'cpanel:'])}"
            )
        settings = load_settings()
        watched = resolve_target(target if given is None else given, settings, **access)
        with Monitor(watched, settings, records=keeps_going or not as_json) as monitor:
            if keeps_going:
                _stream(monitor, interval)
            elif as_json:
                print_json(monitor.poll())
            else:
                show(monitor, interval, theme)
    except QtopError as error:
        if not as_json:
            raise
        print_failed_poll(error)
        return 1
    return 0


def show(monitor: Monitor, interval_ms: int | None, theme: str | None) -> None:
    if sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb":
        from qtop_tui.console.launch import run_console

        run_console(monitor, interval_ms=interval_ms, theme=theme)
    else:
        from qtop_tui.cli.tables import print_snapshot

        print_snapshot(monitor.poll())


def _stream(monitor: Monitor, interval_ms: int | None) -> None:
    while True:
        began = time.monotonic()
        try:
            print_json(monitor.poll())
        except QtopError as error:
            print_failed_poll(error)
        time.sleep(max(0, began + monitor.interval_ms(interval_ms) / 1000 - time.monotonic()))
