"""qtop check: a Nagios plugin."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any

import click
import msgspec

from qtop.config import AlertSettings, load_settings, state_folder
from qtop.errors import BadInput, QtopError, Unsupported, suggestion
from qtop.health import narrow
from qtop.health.history import History
from qtop.model import RULES, Snapshot, total
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop.text import clean
from qtop_tui.cli.options import Choices, as_json, flattened, target_options
from qtop_tui.cli.output import print_failed_poll, print_json

_EXIT_CODES = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}
_ALERTS_LISTED = 20


class Plugin(click.Command):
    """Bad usage is UNKNOWN. click's own exit code for it, 2, would mean CRITICAL."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            ctx.exit(_fail("unknown", error.format_message(), wants_json))


@click.command(cls=Plugin)
@click.option("--queue", metavar="QUEUE", help="Judge only this queue, with the workers and the store.")
@click.option(
    "--ignore",
    multiple=True,
    type=Choices(RULES),
    callback=flattened,
    help="Leave a rule out. May be repeated.",
)
@click.option(
    "-t", "--timeout", default=10.0, type=click.FloatRange(0.01, 86400), metavar="SECONDS", help="[10]"
)
@as_json
@target_options
def check(queue: str | None, ignore: tuple[str, ...], timeout: float, as_json: bool, **access: Any) -> int:
    """A Nagios plugin: exit 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN."""

    def give_up() -> None:
        os._exit(_fail("critical", f"The target gave no answer in {timeout:g} s.", as_json))

    timer = threading.Timer(timeout, give_up)
    timer.start()
    try:
        settings = load_settings()
        target = resolve_target(access.pop("target"), settings, **access)
        with Monitor(target, settings) as monitor, _earlier_samples(monitor):
            snapshot = monitor.poll()
        names = [each.name for each in snapshot.queues]
        if queue is not None and queue not in names:
            raise BadInput(f"There is no queue '{queue}'.{suggestion(queue, names)}")
    except QtopError as error:
        return _fail(
            "unknown" if isinstance(error, BadInput | Unsupported) else "critical", str(error), as_json
        )
    except Exception as error:  # A traceback's exit code, 1, would read as a WARNING.
        return _fail("unknown", f"qtop failed: {type(error).__name__}", as_json)
    finally:
        timer.cancel()
    snapshot = narrow(snapshot, queue, ignore)
    if as_json:
        print_json(snapshot)
    else:
        more = f" (+{len(snapshot.alerts) - 1} more)" if len(snapshot.alerts) > 1 else ""
        click.echo(
            f"{_line(snapshot.status, snapshot.message)}{more} | {_figures(snapshot, settings.alerts)}"
        )
        for alert in snapshot.alerts[1:_ALERTS_LISTED]:
            click.echo(f"{alert.severity}: {_plain(alert.message)}")
        named = {alert.queue for alert in snapshot.alerts}
        unnamed = [each for each in snapshot.queues if each.verdict != "ok" and each.name not in named]
        for each in unnamed[0 if snapshot.alerts else 1 : _ALERTS_LISTED]:
            click.echo(f"note: {_plain(f'{each.name}: {each.evidence}')}")
    return _EXIT_CODES[snapshot.status]


def _fail(status: str, reason: str, as_json: bool) -> int:
    if as_json:
        print_failed_poll(reason, status)
    else:
        click.echo(_line(status, reason))
    sys.stdout.flush()
    return _EXIT_CODES[status]


def _line(status: str, message: str) -> str:
    return f"QTOP {status.upper()} - {_plain(message)}"


def _plain(text: str) -> str:
    return clean(text, 300).replace("|", "/")


def _figures(snapshot: Snapshot, limits: AlertSettings) -> str:
    def jobs(state: str) -> int | None:
        return total([getattr(queue, state) for queue in snapshot.queues])

    waits = [queue.oldest_wait_s for queue in snapshot.queues if queue.pending != 0]
    oldest = None if None in waits else max((wait or 0 for wait in waits), default=0)
    figures = [
        ("workers", snapshot.summary.active, "", "", f"{limits.min_workers}:" if limits.min_workers else ""),
        ("stale", snapshot.summary.stale, "", limits.stale_workers - 1, ""),
        *((state, jobs(state), "", "", "") for state in ("pending", "scheduled", "processing", "failed")),
        ("dead", jobs("dead"), "", "", limits.dead_jobs - 1),
        ("oldest_wait", oldest and round(oldest), "s", f"{limits.wait:.0f}", ""),
    ]
    return " ".join(
        f"'{label}'={'U' if value is None else f'{value}{unit}'};{warning};{critical};0;"
        for label, value, unit, warning, critical in figures
    )


@contextmanager
def _earlier_samples(monitor: Monitor) -> Iterator[None]:
    """For sources that give only counts, the rules need the polls of earlier runs."""
    name = blake2b(os.fsencode(monitor.target.label), digest_size=8).hexdigest()
    path = state_folder() / "check" / f"{name}.json"
    with suppress(OSError, msgspec.DecodeError):
        monitor.history = msgspec.json.decode(path.read_bytes(), type=History)
    yield
    if not monitor.source.knows_activity:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(msgspec.json.encode(monitor.history))
            draft.replace(path)
        except OSError as error:
            raise BadInput(
                f"Cannot keep samples in {path.parent}: {error.strerror}. Set XDG_STATE_HOME."
            ) from None
