"""qtop watch."""

import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from qtop.config import Settings, load_settings
from qtop.engine.permissions import refuse_exposed_settings
from qtop.errors import BadInput, QtopError
from qtop.fleet import open_monitors
from qtop.notify.notifier import Notifier
from qtop.notify.watching import Watch
from qtop.text import clean, plural
from qtop_tui.cli.options import fleet_options, interval, require_typed_well, timeout

_NO_RECEIVERS = "The settings have no [notify.NAME] table"


@click.command()
@click.argument("given", metavar="[TARGET]...", nargs=-1)
@click.option("--once", is_flag=True, help="Poll, notify and exit, as for cron.")
@click.option("--test", "is_trial", is_flag=True, help="Send a trial message to each receiver, and exit.")
@interval
@timeout(30)
@fleet_options
def watch(
    given: tuple[str, ...],
    targets: tuple[str, ...],
    once: bool,
    is_trial: bool,
    interval: int | None,
    timeout: float,
    **choice: Any,
) -> int:
    """Record history, and notify when an alert starts and ends.

    Each [notify.NAME] table in the settings is a receiver.
    """
    settings = load_settings()
    notifiers = _notifiers(settings, is_quiet=once)
    if is_trial:
        return _send_trials(notifiers)
    require_typed_well([*given, *targets], settings)
    monitors = open_monitors([*given, *targets], settings, records=True, **choice)
    watching = Watch(notifiers, timeout, interval)
    if once:
        return int(not watching.once(monitors))
    names = ", ".join(each.name for each in notifiers)
    told = f"Notifying {names}." if names else f"{_NO_RECEIVERS}, so it only records history."
    _log(f"Watching {plural(len(monitors), 'target')}. {told}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        watching.for_ever(monitors)
    return 0


def _notifiers(settings: Settings, *, is_quiet: bool) -> list[Notifier]:
    if any(receiver.command for receiver in settings.notify.values()):
        refuse_exposed_settings(settings.files)
    on_sent = (lambda line: None) if is_quiet else _log  # Cron mails whatever is printed.
    return [Notifier(name, receiver, on_sent, _log) for name, receiver in settings.notify.items()]


def _send_trials(notifiers: Sequence[Notifier]) -> int:
    if not notifiers:
        raise BadInput(f"{_NO_RECEIVERS}, so there is nobody to send a trial to.")
    failures = 0
    for notifier in notifiers:
        try:
            notifier.send_trial()
        except QtopError as error:
            click.echo(clean(f"Could not notify {notifier.name}: {error}"), err=True)
            failures += 1
        else:
            click.echo(clean(f"Sent a trial to {notifier.name}."))
    return int(bool(failures))


def _log(line: str) -> None:
    with suppress(OSError):  # A log that is full or closed must not stop the notifications.
        click.echo(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {clean(line)}", err=True)
