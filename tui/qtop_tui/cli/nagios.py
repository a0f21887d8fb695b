"""The output and exit code of a Nagios plugin."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import click
from msgspec import Struct, field
from msgspec.structs import asdict

from qtop.config import AlertSettings
from qtop.model import JudgedSnapshot, Status, total
from qtop.targets import Target
from qtop.text import clean
from qtop_tui.cli.output import print_failed_poll, print_json

_EXIT_CODES = {"critical": 2, "warning": 1, "unknown": 3, "ok": 0}  # Worst first.
_MOST_LINES = 20  # Of alerts, and of notes, for each target.


class Result(Struct):
    """The check of one target."""

    status: Status | Literal["unknown"]
    message: str
    snapshot: JudgedSnapshot | None = None  # None if there was no answer.
    limits: AlertSettings = field(default_factory=AlertSettings)
    doubt: str | None = None  # Why it could not be OK, even with no alert.
    target: Target | None = None
    name: str = ""  # Only where there are several targets.


def report(results: Sequence[Result], as_json: bool) -> int:
    """Print them, and return the exit code of the worst."""
    worst_first = sorted(results, key=lambda result: list(_EXIT_CODES).index(result.status))
    if as_json:
        for result in results:
            _print_as_json(result)
    else:
        click.echo("\n".join(_lines(worst_first)))
    return _EXIT_CODES[worst_first[0].status]


def _print_as_json(result: Result) -> None:
    if result.snapshot:
        print_json(asdict(result.snapshot) | {"status": result.status, "message": result.message})
    else:
        print_failed_poll(result.message, result.status, result.target)


def _lines(worst_first: Sequence[Result]) -> Iterator[str]:
    worst = worst_first[0]
    troubles = sum(
        len(each.snapshot.unacknowledged) if each.snapshot else each.status != "ok" for each in worst_first
    )
    more = f" (+{troubles - 1} more)" if troubles > 1 else ""
    perfdata = " ".join(figure for result in worst_first for figure in _perfdata(result))
    yield f"QTOP {worst.status.upper()} - {_text(worst, worst.message)}{more}{perfdata and ' | '}{perfdata}"
    for result in worst_first:
        if result is not worst:
            yield f"{result.status}: {_text(result, result.message)}"
        yield from _details(result)


def _details(result: Result) -> Iterator[str]:
    """What its headline leaves out."""
    if result.snapshot is None:
        return
    alerts = result.snapshot.alerts
    for alert in [each for each in alerts[:_MOST_LINES] if each.message != result.message]:
        level = f"acknowledged by {alert.acknowledged_by}" if alert.acknowledged_by else alert.severity
        yield f"{clean(level, 100).replace('|', '/')}: {_text(result, alert.message)}"
    if result.doubt:
        yield f"unknown: {_text(result, result.doubt)}"
    alerting = {alert.queue for alert in alerts}
    troubled = [each for each in result.snapshot.queues if each.verdict != "ok" and each.name not in alerting]
    if result.status == "ok":
        troubled = [each for each in troubled if each.name != result.snapshot.headline_queue]
    for note in [f"{each.name}: {each.evidence}" for each in troubled[:_MOST_LINES]]:
        if note != result.message:
            yield f"note: {_text(result, note)}"


def _text(result: Result, message: str) -> str:
    """A bar would start the perfdata."""
    name = f"{clean(result.name, 100)}: " if result.name else ""
    return f"{name}{clean(message, 300)}".replace("|", "/")


def _perfdata(result: Result) -> list[str]:
    """Only what is known: Icinga logs a warning for each "U"."""
    snapshot, limits = result.snapshot, result.limits
    if snapshot is None or not snapshot.store_exists:
        return []
    prefix = re.sub(r"['=|]", "_", f"{clean(result.name, 100)} ") if result.name else ""

    def figure(label: str, value: int | None, *, unit: str = "", warn: object = "", crit: object = "") -> str:
        return "" if value is None else f"'{prefix}{label}'={value}{unit};{warn};{crit};0;"

    def jobs(state: str) -> int | None:
        return total([getattr(queue, state) for queue in snapshot.queues])

    waits = [queue.oldest_wait_s for queue in snapshot.queues if queue.pending != 0]
    oldest = None if None in waits else round(max((wait or 0 for wait in waits), default=0))
    figures = [
        figure(
            "workers", snapshot.summary.active, crit=f"{limits.min_workers}:" if limits.min_workers else ""
        ),
        figure("stale", snapshot.summary.stale, warn=limits.stale_workers - 1),
        *(figure(state, jobs(state)) for state in ("pending", "scheduled", "processing", "failed")),
        figure("dead", jobs("dead"), crit=limits.dead_jobs - 1),
        figure("oldest_wait", oldest, unit="s", warn=f"{limits.wait:.0f}"),
    ]
    return list(filter(None, figures))
