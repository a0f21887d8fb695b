"""The task queue verbs: add tasks by name, and take them back."""

import sys
import time
from typing import Any

import click
from msgspec.structs import replace

from qtop.durations import parse_delay, parse_duration
from qtop.engine.requests import parse_request
from qtop.errors import BadInput, NotFound, Refused
from qtop.model import Receipt
from qtop.monitor import Monitor
from qtop.text import clean, timestamp
from qtop.times import local_time, names_a_time, parse_future
from qtop_tui.cli.options import as_json, dry_run, stacked, with_monitor, yes
from qtop_tui.cli.output import print_json
from qtop_tui.task_requests import receipt_notes

_task_arguments = stacked(
    click.argument("lines", metavar="'TASK ARG...'...", nargs=-1),
    click.option("--queue", "queue_name", metavar="QUEUE", help="In place of the task's own queue."),
    as_json,
    with_monitor,
)
_id_arguments = stacked(
    click.argument("ids", metavar="ID...", nargs=-1, required=True), yes, dry_run, with_monitor
)


_JUST_PASSED_S = 60


@click.command()
@click.option(
    "--wait", is_flag=True, help="Print each job's output, and exit with its status once it has ended."
)
@click.option("--timeout", "-t", metavar="SECONDS", help="Stop waiting after this long. The job goes on.")
@_task_arguments
def queue(
    monitor: Monitor,
    lines: tuple[str, ...],
    queue_name: str | None,
    as_json: bool,
    wait: bool,
    timeout: str | None,
) -> int:
    """Add tasks to run now.

    Quote each task together with its arguments: qtop queue 'dns_reload example.com'
    """
    if not wait:
        if timeout is not None:
            raise click.UsageError("--timeout goes with --wait. A job's own limit is its task's `timeout`")
        _print_ids(_add(monitor, lines, queue=queue_name), "TaskQueue", as_json)
        return 0
    from qtop_tui.cli.waiting import wait_for

    timeout_s = None if timeout is None else parse_duration(timeout)
    if not monitor.target.is_store and "jobs" not in monitor.capabilities().abilities:
        raise Refused(f"Cannot wait: {monitor.source.name} does not show jobs. Nothing was queued.")
    return wait_for(monitor, _add(monitor, lines, queue=queue_name), timeout_s, as_json=as_json)


@click.command(context_settings={"ignore_unknown_options": True})  # A negative delay is no option.
@click.argument("when")
@_task_arguments
def schedule(
    monitor: Monitor, when: str, lines: tuple[str, ...], queue_name: str | None, as_json: bool
) -> None:
    """Add tasks to run later: after 600 or 10m, or at 02:30.

    WHEN is a delay, a clock time, or an ISO date and time such as 2027-01-02T02:30.
    """
    if when.lower() in ("today", "tomorrow") and lines and lines[0][:1].isdigit():
        when, lines = f"{when} {lines[0]}", lines[1:]
    if not names_a_time(when):
        receipts = _add(monitor, lines, queue=queue_name, delay_s=parse_delay(when))
        at = time.time() + parse_delay(when)
    elif (at := parse_future(when)) < time.time() - _JUST_PASSED_S:
        raise BadInput(f"{local_time(at, with_date=True)} has passed. To run a task now, use: qtop queue")
    else:
        receipts = _add(monitor, lines, queue=queue_name, at=timestamp(at))
    if not as_json and (names_a_time(when) or sys.stderr.isatty()):
        click.echo(f"Due at {local_time(at, with_date=True)} {time.localtime(at).tm_zone}.", err=True)
    _print_ids(receipts, "TaskQueue-Scheduler", as_json)


@click.command()
@_id_arguments
def unqueue(monitor: Monitor, ids: tuple[str, ...], yes: bool, dry_run: bool) -> int:
    """Remove tasks that are waiting to run."""
    return _remove(monitor, ids, "unqueued", dry_run)


@click.command()
@_id_arguments
def unschedule(monitor: Monitor, ids: tuple[str, ...], yes: bool, dry_run: bool) -> int:
    """Remove scheduled tasks."""
    return _remove(monitor, ids, "unscheduled", dry_run)


def _add(monitor: Monitor, lines: tuple[str, ...], **placement: Any) -> list[Receipt]:
    if not lines:
        raise BadInput("Name a task to add, as in 'sleep 5'. See: qtop tasks")
    requests = [replace(parse_request(line), **placement) for line in lines]
    try:
        receipts = monitor.enqueue(requests)
    except (BadInput, NotFound) as error:
        if len(lines) > 1 and not any(request.args for request in requests):
            raise BadInput(f"{error}\nQuote a task together with its arguments: 'TASK ARG'.") from None
        if isinstance(error, NotFound):
            raise NotFound(
                f"{error}\nSee `qtop tasks`. A Python task is known once a worker has loaded it."
            ) from None
        raise
    notes = [f"Created a new store at {monitor.target.label}"] if receipts[0].new_store else []
    for request, receipt in zip(requests, receipts, strict=True):
        notes += receipt_notes(request.task, receipt)
    for note in dict.fromkeys(notes):
        click.echo(clean(note), err=True)
    return receipts


def _print_ids(receipts: list[Receipt], kind: str, as_json: bool) -> None:
    if as_json:
        print_json(receipts)
    else:
        click.echo("\n".join(f"Id: TQ:{kind}:{receipt.id}" for receipt in receipts))


def _remove(monitor: Monitor, ids: tuple[str, ...], past: str, dry_run: bool) -> int:
    plan = monitor.plan("unqueue", ids)
    if dry_run:
        from qtop_tui.cli.actions import preview

        preview(monitor, plan)
        return 0
    outcome = monitor.perform(plan)
    click.echo(f"{outcome.done} tasks {past}")
    if outcome.skipped:
        click.echo(clean(outcome.message), err=True)
    return int(bool(outcome.skipped))
