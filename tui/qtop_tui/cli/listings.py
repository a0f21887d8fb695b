"""Commands that only look."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import click

from qtop.errors import QtopError
from qtop.model import Job, JobFilter, JudgedSnapshot, QueueStatus
from qtop.monitor import Monitor
from qtop.past import MOST_EVENTS
from qtop.text import clean, clean_lines
from qtop.times import parse_range
from qtop_tui import format as fmt
from qtop_tui.cli import tables
from qtop_tui.cli.options import as_json, job_filters, with_monitor
from qtop_tui.cli.output import coloured, print_json, print_json_list
from qtop_tui.schedule_previews import schedule_previews

_PAGE = 1000


def _print(value: Any, as_json: bool, as_table: Callable[[Any], None]) -> None:
    (print_json if as_json else as_table)(value)


def _note_missing_store(snapshot: JudgedSnapshot) -> JudgedSnapshot:
    if not snapshot.store_exists:
        click.echo(clean(f"Note: {snapshot.message}"), err=True)
    return snapshot


def note_why_empty(monitor: Monitor, rows: int, wanted: JobFilter | None = None) -> None:
    """A store that is still to be made lists nothing, just as an empty one does. So does a misspelt queue."""
    if not rows:
        with suppress(QtopError):
            snapshot = _note_missing_store(monitor.poll(is_brief=True))
            if wanted and (missing := fmt.missing_queue(wanted, snapshot)):
                click.echo(missing, err=True)


def _print_fields(fields: dict[str, str]) -> None:
    width = max(map(len, fields))
    click.echo("\n".join(f"{name:<{width}}  {value}" for name, value in fields.items()))


@click.command()
@as_json
@with_monitor
def status(monitor: Monitor, as_json: bool) -> None:
    """Due and future tasks, and workers against the maximum."""
    snapshot = _note_missing_store(monitor.poll(is_brief=True))
    figures = QueueStatus.of(snapshot)
    if as_json:
        print_json(figures)
        return
    health = fmt.health(snapshot)
    fields = {
        "Health": f"{coloured(health, health)}: {clean(snapshot.message)}",
        "Tasks": fmt.count(figures.tasks),
        "Future tasks": fmt.count(figures.future_tasks),
        "Workers": fmt.count(figures.workers),
    }
    if figures.max_workers is not None:
        fields["Workers"] += f" of {figures.max_workers:,}"
    if figures.worker_lifetime:
        fields["Worker lifetime"] = fmt.text(figures.worker_lifetime)
    _print_fields(fields)


@click.command()
@as_json
@with_monitor
def workers(monitor: Monitor, as_json: bool) -> None:
    """List the workers."""
    snapshot = _note_missing_store(monitor.poll())
    _print(snapshot.workers if as_json else snapshot, as_json, tables.print_workers)


@click.command()
@as_json
@with_monitor
def queues(monitor: Monitor, as_json: bool) -> None:
    """List the queues, worst first, each with its verdict."""
    _print(_note_missing_store(monitor.poll(is_brief=True)).queues, as_json, tables.print_queues)


@click.command()
@job_filters
@click.option(
    "--limit", default=100, show_default=True, type=click.IntRange(0), metavar="N", help="0 lists all."
)
@as_json
@with_monitor
def jobs(monitor: Monitor, limit: int, as_json: bool, **filters: Any) -> None:
    """List and search jobs."""

    def pages() -> Iterator[list[Job]]:
        held: list[list[Job]] = []
        shown, cursor = 0, None
        while True:
            page = monitor.jobs(JobFilter(**filters), min(_PAGE, limit - shown) if limit else _PAGE, cursor)
            shown += len(page.jobs)
            held += [page.jobs] if page.jobs else []
            if not (cursor := page.cursor) or 0 < limit <= shown:
                break
            if page.keeps_place:  # Otherwise a reader that removes these jobs would make it skip others.
                yield from held
                held.clear()
        yield from held
        note_why_empty(monitor, shown, JobFilter(**filters))
        if cursor and not as_json:
            of = "" if page.total is None else f" of {page.total:,}"
            click.echo(f"Showing {shown:,}{of} jobs. For more, raise --limit.", err=True)

    (print_json_list if as_json else tables.print_jobs)(pages())


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--reveal", is_flag=True, help="Show secrets, which are otherwise masked.")
@as_json
@with_monitor
def job(monitor: Monitor, job_id: str, reveal: bool, as_json: bool) -> None:
    """Show one job, with its attempts and the end of its output."""
    found = monitor.job(job_id, reveal=reveal)
    if as_json:
        print_json(found)
        return
    extras = {
        "Queued by": fmt.origin(found),
        "Lock": clean(found.lock or ""),
        "Progress": fmt.progress(found),
        "Result": fmt.result(found),
    }
    _print_fields(
        {
            "Id": fmt.text(found.id),
            "Task": fmt.text(found.task),
            "Arguments": fmt.text(fmt.arguments(found)),
            "Queue": fmt.text(found.queue),
            "State": coloured(found.state, found.state),
            "Attempts": fmt.attempts(found),
            "Merged": fmt.count(found.merged),
            "Worker": fmt.text(
                f"{found.worker_name} ({found.worker})" if found.worker_name else found.worker
            ),
            "Created": fmt.moment(found.created_at),
            "Due": fmt.moment(found.due_at),
            "Started": fmt.moment(found.started_at),
            "Running time": fmt.running_time(found.running_s),
            "Exit code": fmt.text(found.exit_code),
            "Error": fmt.text(found.error),
        }
        | {name: text for name, text in extras.items() if text}
    )
    if found.runs and found.runs[1:]:
        click.echo()
        tables.print_runs(found.runs)
    if found.output:
        click.echo(f"\n{clean_lines(found.output)}")


@click.command()
@as_json
@with_monitor
def failures(monitor: Monitor, as_json: bool) -> None:
    """List failures, grouped by task and cause."""
    groups = monitor.failures()
    note_why_empty(monitor, len(groups))
    _print(groups, as_json, tables.print_failures)


@click.command()
@as_json
@with_monitor
def tasks(monitor: Monitor, as_json: bool) -> None:
    """List the tasks that can be queued, and how each is doing."""
    found = monitor.tasks()
    _print(found, as_json, partial(tables.print_tasks, previews=schedule_previews(monitor, found)))
    if monitor.target.is_store and monitor.settings.tasks and not as_json:
        from qtop.engine.command_checks import command_problems

        for problem in command_problems(monitor.settings, monitor.target, [task.name for task in found]):
            click.echo(clean(f"Warning: {problem}"), err=True)


@click.command()
@click.option("--limit", default=100, show_default=True, type=click.IntRange(1, MOST_EVENTS), metavar="N")
@click.option("--search", metavar="TEXT", help="Words to find in who, action or what, in the whole log.")
@click.option("--since", metavar="TIME", help="An age such as 6h, a clock time such as 02:30, or a date.")
@click.option("--until", metavar="TIME")
@as_json
@with_monitor
def log(
    monitor: Monitor, limit: int, search: str | None, since: str | None, until: str | None, as_json: bool
) -> None:
    """What happened: alerts, operator actions, command runs, lost workers."""
    events = monitor.past.events(limit, search, *parse_range(since, until))
    note_why_empty(monitor, len(events))
    when_empty = "No log entry matches." if search or since or until else "Nothing has been logged."
    _print(events[::-1], as_json, partial(tables.print_events, when_empty=when_empty))
    if len(events) == limit and not as_json:
        click.echo(f"Showing the last {limit:,}. For more, raise --limit.", err=True)
