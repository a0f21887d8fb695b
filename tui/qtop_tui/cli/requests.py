"""The task queue verbs: add tasks by name, and take them back."""

import click

from qtop.errors import BadInput, NotFound
from qtop.model import JobRequest
from qtop.monitor import Monitor
from qtop.text import clean, parse_delay
from qtop_tui.cli.options import dry_run, stacked, with_monitor, yes
from qtop_tui.task_requests import receipt_notes, split_words

_task_arguments = stacked(
    click.argument("lines", metavar="'TASK ARG...'...", nargs=-1),
    click.option("--queue", "queue_name", metavar="QUEUE", help="In place of the task's own queue."),
    with_monitor,
)
_id_arguments = stacked(
    click.argument("ids", metavar="ID...", nargs=-1, required=True), yes, dry_run, with_monitor
)


@click.command()
@_task_arguments
def queue(monitor: Monitor, lines: tuple[str, ...], queue_name: str | None) -> None:
    """Add tasks to run now.

    Quote each task together with its arguments: qtop queue 'dns_reload example.com'
    """
    _add(monitor, lines, queue_name, None)


@click.command(context_settings={"ignore_unknown_options": True})  # A negative delay is no option.
@click.argument("delay", metavar="SECONDS")
@_task_arguments
def schedule(monitor: Monitor, delay: str, lines: tuple[str, ...], queue_name: str | None) -> None:
    """Add tasks to run after a delay, such as 600 or 10m."""
    _add(monitor, lines, queue_name, parse_delay(delay))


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


def parse_task(line: str) -> list[str]:
    """The task's name and its arguments."""
    if not (words := split_words(line, "task")):
        raise BadInput("A task is empty. Give its name, then any arguments: 'sleep 5'.")
    return words


def _add(monitor: Monitor, lines: tuple[str, ...], queue_name: str | None, delay_s: float | None) -> None:
    if not lines:
        raise BadInput("Name a task to add, as in 'sleep 5'. See: qtop tasks")
    requests = [JobRequest(task, list(args), delay_s, queue_name) for task, *args in map(parse_task, lines)]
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
        click.echo(f"Id: TQ:TaskQueue{'' if delay_s is None else '-Scheduler'}:{receipt.id}")
        notes += receipt_notes(request.task, receipt)
    for note in dict.fromkeys(notes):
        click.echo(clean(note), err=True)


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
