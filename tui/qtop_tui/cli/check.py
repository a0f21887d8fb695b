"""qtop check: polls its targets side by side, under one timeout, as a Nagios plugin."""

import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

import click

from qtop.config import load_settings
from qtop.errors import BadInput, QtopError, Unsupported, suggestion
from qtop.health import lacking_evidence, narrow, needs_second_poll, wait_for_totals_s
from qtop.masking import mask_url
from qtop.model import RULES
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.cli.nagios import Result, report
from qtop_tui.cli.options import Choices, access_options, as_json, flattened

# Where one poll is not evidence enough, a second follows after this long, or this share of the time left.
_SECOND_POLL_AFTER_S = 1.5
_SECOND_POLL_SHARE = 0.25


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
@click.option(
    "-t", "--timeout", default=10.0, type=click.FloatRange(0.01, 86400), metavar="SECONDS", help="[10]"
)
@as_json
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="A SQLite file, a URL or @context. May be repeated.",
)
@access_options
def check(
    targets: tuple[str, ...],
    queues: tuple[str, ...],
    ignore: tuple[str, ...],
    timeout: float,
    as_json: bool,
    **access: Any,
) -> int:
    """A Nagios plugin: exit 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN."""
    given: list[str | None] = list(dict.fromkeys(targets)) or [None]
    if len(given) > 1:
        if access["token_file"]:
            advice = "--token-file goes with one target. With several, give each a context with a token_file."
            return report([Result("unknown", advice)], as_json)
        os.environ.pop("QTOP_TOKEN", None)  # It is one target's credential, and must not go to the others.

    deadline = time.monotonic() + timeout
    answers: dict[str | None, Result] = {}
    threads = [
        threading.Thread(target=_ask, args=(each, access, deadline, answers), daemon=True) for each in given
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())

    late = f"The target gave no answer in {timeout:g} s."
    results = [answers.get(each) or Result("critical", late) for each in given]
    if len(given) > 1:
        for target, result in zip(given, results, strict=True):
            result.name = mask_url(target or "")
    _conclude(results, queues, ignore)
    exit_code = report(results, as_json)
    if any(thread.is_alive() for thread in threads):
        sys.stdout.flush()
        os._exit(exit_code)  # A normal exit could wait for the connection that hangs.
    return exit_code


def _ask(
    given: str | None, access: dict[str, Any], deadline: float, answers: dict[str | None, Result]
) -> None:
    """Puts its answer in `answers` before it disconnects, which may be slow."""
    try:
        settings = load_settings()
        with Monitor(resolve_target(given, settings, **access), settings, records=True) as monitor:
            answers[given] = _poll(monitor, deadline)
    except (BadInput, Unsupported) as error:
        answers[given] = Result("unknown", str(error))
    except QtopError as error:
        answers[given] = Result("critical", str(error))
    except Exception as error:  # A traceback's exit code, 1, would read as a WARNING.
        answers[given] = Result("unknown", f"qtop failed: {type(error).__name__}")


def _poll(monitor: Monitor, deadline: float) -> Result:
    began = time.monotonic()
    snapshot = monitor.poll()
    took_s, left_s = time.monotonic() - began, deadline - time.monotonic()
    has_time = took_s < left_s * _SECOND_POLL_SHARE
    if 0 < (lag_s := wait_for_totals_s(snapshot)) < left_s * (1 - _SECOND_POLL_SHARE) and has_time:
        time.sleep(lag_s)
        snapshot = monitor.poll()
    elif has_time and not monitor.source.keeps_history and needs_second_poll(snapshot):
        time.sleep(min(_SECOND_POLL_AFTER_S, left_s * _SECOND_POLL_SHARE))
        snapshot = monitor.poll()
    return Result(snapshot.status, snapshot.message, snapshot, monitor.settings.alerts)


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
