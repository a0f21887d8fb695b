"""qtop check: polls its targets side by side, under one timeout, as a Nagios plugin."""

import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import click
from msgspec.structs import replace

from qtop.config import load_settings
from qtop.errors import BadInput, QtopError, Unsupported, outcome_of, suggestion
from qtop.fleet import Fleet, open_monitors
from qtop.health import lacking_evidence, narrow, wait_for_totals_s
from qtop.model import RULES, JudgedSnapshot
from qtop.monitor import Monitor
from qtop_tui.cli.nagios import Result, report
from qtop_tui.cli.options import Choices, as_json, flattened, fleet_options, timeout


class Plugin(click.Command):
    """Bad usage is UNKNOWN. click's own exit code for it, 2, would mean CRITICAL."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            ctx.exit(report([Result("unknown", error.format_message())], wants_json))


@click.command(cls=Plugin)
@click.option(
    "--queue",
    "queues",
    multiple=True,
    metavar="QUEUE",
    help="Judge only this queue, with the workers and the store. May be repeated.",
)
@click.option(
    "--ignore",
    multiple=True,
    type=Choices(RULES),
    callback=flattened,
    help="Leave a rule out. May be repeated.",
)
@timeout(10)
@as_json
@fleet_options
def check(
    targets: tuple[str, ...],
    queues: tuple[str, ...],
    ignore: tuple[str, ...],
    timeout: float,
    as_json: bool,
    **choice: Any,
) -> int:
    """A Nagios plugin: exit 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN."""
    deadline = time.monotonic() + timeout
    monitors = outcome_of(lambda: open_monitors(targets, load_settings(), records=True, **choice))
    if isinstance(monitors, QtopError):
        return report([_result(monitors)], as_json)
    answers: dict[Monitor, Result] = {}

    def ask(monitor: Monitor) -> None:
        outcome = outcome_of(lambda: monitor.settled_poll(deadline - time.monotonic(), is_brief=not as_json))
        answers[monitor] = replace(_result(outcome), limits=monitor.settings.alerts)

    fleet = Fleet(monitors, ask)
    has_ended = fleet.wait(deadline - time.monotonic())
    late, asked = f"The target gave no answer in {timeout:g} s.", fleet.monitors
    results = [answers.get(each) or Result("critical", late) for each in asked]
    for monitor, result in zip(asked, results, strict=True):
        result.target = monitor.target
        result.name = monitor.target.name if asked[1:] or choice["every_context"] else ""
    _conclude(results, queues, ignore)
    exit_code = report(results, as_json)
    if not has_ended:
        sys.stdout.flush()
        os._exit(exit_code)  # A normal exit could wait for the connection that hangs.
    return exit_code


def _result(outcome: JudgedSnapshot | QtopError) -> Result:
    if isinstance(outcome, QtopError):
        return Result("unknown" if isinstance(outcome, BadInput | Unsupported) else "critical", str(outcome))
    return Result(outcome.status, outcome.message, outcome)


def _conclude(results: Sequence[Result], queues: Sequence[str], ignore: Sequence[str]) -> None:
    """Narrow each result as asked. With no alert, it is OK only if nothing is left in doubt."""
    names = {queue.name for result in results if result.snapshot for queue in result.snapshot.queues}
    missing = [
        f"There is no queue '{each}'.{suggestion(each, names)}" for each in queues if each not in names
    ]
    for result in results:
        if result.snapshot is None:
            continue
        snapshot = result.snapshot = narrow(result.snapshot, queues, ignore)
        result.status, result.message = snapshot.status, snapshot.message
        if missing:
            result.doubt = missing[0]
        if snapshot.status != "ok":
            continue
        if result.doubt:
            result.status, result.message, result.doubt = "unknown", result.doubt, None
        elif unknown := lacking_evidence(snapshot, [*ignore, *result.limits.ignore]):
            result.status, result.message = "unknown", f"{unknown.name}: {unknown.evidence}"
        elif wait_for_totals_s(snapshot) and "failure_rate" not in [*ignore, *result.limits.ignore]:
            result.status, result.message = (
                "unknown",
                "not yet seen whether jobs fail; allow a longer --timeout",
            )
