"""The command line's tables."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

import click

from qtop.errors import QtopError
from qtop.model import Event, FailureGroup, Job, JudgedQueue, JudgedSnapshot, Run, TaskInfo, Worker
from qtop.targets import Target
from qtop.text import clean
from qtop.times import epoch_s, local_time
from qtop_tui import format as fmt
from qtop_tui.cli.output import Column, coloured, print_pages, print_table
from qtop_tui.target_rows import TargetRow

# With each one's `Column.optional`.
_STATE_COLUMNS = {"pending": 0, "scheduled": 3, "processing": 1, "processed": 4, "failed": 2, "dead": 0}


def _text(title: str, field: str, *, is_state: bool = False) -> Column:
    value = attrgetter(field)
    return Column(title, lambda row: fmt.text(value(row)), state=value if is_state else None)


def _count(title: str, field: str) -> Column:
    value = attrgetter(field)
    return Column(title, lambda row: fmt.count(value(row)), is_number=True)


def print_snapshot(snapshot: JudgedSnapshot) -> None:
    health = fmt.health(snapshot)
    click.echo(f"{coloured(health.upper(), health)}  {clean(snapshot.target)}")
    if not snapshot.unacknowledged:
        click.echo(clean(snapshot.message))
    for alert in snapshot.alerts:
        click.echo(clean(" ".join(filter(None, (alert.message, fmt.acknowledgement(alert))))))
    click.echo()
    print_workers(snapshot)
    click.echo()
    print_queues(snapshot.queues)


def print_fleet(outcomes: Mapping[Target, JudgedSnapshot | QtopError]) -> None:
    rows = sorted((TargetRow.of(target, outcome) for target, outcome in outcomes.items()), key=TargetRow.rank)
    columns = [
        _text("Target", "name"),
        Column("Status", lambda row: row.status, state=lambda row: row.status),
        Column("Workers", lambda row: fmt.count(row.workers), is_number=True),
        Column("Pending", lambda row: fmt.count(row.pending), is_number=True),
        _text("Headline", "headline"),
    ]
    print_table(columns, rows, "")


def print_workers(snapshot: JudgedSnapshot) -> None:
    summary = snapshot.summary
    cards = {
        "Total": summary.total,
        "Active": summary.active,
        "Stale": summary.stale,
        "Active Jobs": summary.active_jobs,
    }
    click.echo("  ".join(f"{title} {fmt.count(value)}" for title, value in cards.items()))
    columns = [
        _text("Worker", "name")._replace(shrinks_to=10),
        _text("Id", "id"),
        _text("Status", "condition", is_state=True),
        _count("Active", "active_jobs")._replace(optional=4),
        _count("Processed", "processed")._replace(optional=3),
        _count("Failed", "failed")._replace(optional=2),
        Column("Last Seen", lambda worker: fmt.ago(worker.last_seen_s), is_number=True, optional=1),
        Column("Job", _running_job, shrinks_to=12),
        Column("Queues", lambda worker: fmt.names(worker.queues), shrinks_to=8),
    ]
    when_empty = "This source does not list its workers." if snapshot.workers is None else "No workers."
    print_table(columns, snapshot.workers or [], when_empty)


def _running_job(worker: Worker) -> str:
    if not worker.jobs:
        return fmt.UNKNOWN
    job = worker.jobs[0]
    is_timed = job.running_s or job.held_at_most_s is None  # One look cannot tell when it was fetched.
    return clean(f"{job.id} {job.task}, {fmt.span(job.running_s if is_timed else None)}")


def print_queues(queues: Sequence[JudgedQueue]) -> None:
    columns = [
        _text("Queue", "name"),
        _text("Verdict", "verdict", is_state=True),
        *(
            _count(state.title(), state)._replace(optional=optional)
            for state, optional in _STATE_COLUMNS.items()
        ),
        Column("Oldest", lambda queue: fmt.span(queue.oldest_wait_s), is_number=True),
        _text("Why", "evidence"),
    ]
    if any(queue.other_states for queue in queues):
        other = Column(
            "Other", lambda queue: fmt.names([f"{n:,} {state}" for state, n in queue.other_states.items()])
        )
        columns.insert(-2, other)
    print_table(columns, queues, "No queues.")


def print_jobs(pages: Iterable[Sequence[Job]]) -> None:
    columns = [
        _text("Id", "id"),
        _text("Queue", "queue")._replace(optional=3, shrinks_to=12),
        _text("State", "state", is_state=True),
        Column("Tries", fmt.attempts, is_number=True, optional=2),
        Column("When", lambda job: fmt.ago(job.age_s), is_number=True, optional=1),
        Column("Task", lambda job: clean(f"{job.task} {fmt.arguments(job)}", 60), shrinks_to=12),
        Column("Error", lambda job: clean(job.error or "", 300), shrinks_to=16),
    ]
    print_pages(columns, pages, "No jobs match.")


def print_runs(runs: Sequence[Run]) -> None:
    columns = [
        _count("Attempt", "attempt"),
        Column("Worker", lambda run: fmt.text(run.worker_name or run.worker), shrinks_to=12),
        Column("Started", lambda run: fmt.clock(run.started_at)),
        Column("Took", lambda run: fmt.running_time(run.running_s), is_number=True),
        _count("Exit", "exit_code"),
        Column("Error", lambda run: clean(run.error or ("" if run.ended_at else "(running)"), 300)),
    ]
    print_table(columns, runs, "")


def print_failures(groups: Sequence[FailureGroup]) -> None:
    columns = [
        _text("Cause", "cause"),
        _text("Task", "task")._replace(shrinks_to=12),
        _count("Jobs", "count"),
        _count("Dead", "dead"),
        Column("First", lambda group: fmt.ago(group.first_seen_s), is_number=True, optional=1),
        Column("Last", lambda group: fmt.ago(group.last_seen_s), is_number=True),
        _text("Error", "error")._replace(shrinks_to=20),
    ]
    print_table(columns, groups, "No failures.")


def print_tasks(tasks: Sequence[TaskInfo], previews: Mapping[str, str]) -> None:
    def next_run(task: TaskInfo) -> str:
        if task.next_run_at is None and task.name in previews:
            return f"({fmt.short_clock(previews[task.name])})"
        return fmt.clock(task.next_run_at)

    columns = [
        _text("Task", "name"),
        _text("Kind", "kind")._replace(optional=6),
        _text("Queue", "queue")._replace(optional=2),
        _count("Priority", "priority")._replace(optional=8),
        _count("Retries", "retries")._replace(optional=5),
        Column("Timeout", lambda task: fmt.span(task.timeout_s), is_number=True, optional=4),
        Column(
            "Coalesce",
            lambda task: f"{task.debounce_s:g}s" if task.debounce_s else "yes" if task.coalesce else "no",
            optional=7,
        ),
        _text("Lock", "lock")._replace(optional=3),
        Column("Last Success", lambda task: fmt.clock(task.last_success_at)),
        Column("Last Failure", lambda task: fmt.clock(task.last_failure_at)),
        Column("Next Run", next_run),
        Column("Takes", _usual_time, optional=2),
    ]
    if any(task.cron for task in tasks):
        columns.insert(-2, Column("Cron", _cron, optional=1))
    print_table(columns, tasks, "No tasks.")
    changed = [task.name for task in tasks if task.next_run_at and task.name in previews]
    if len(previews) > len(changed):
        click.echo("Note: a run in brackets will not happen until `qtop work` loads its schedule.", err=True)
    for name in changed:
        when = fmt.short_clock(previews[name])
        note = f"Note: your settings would next run '{name}' at {when}, once `qtop work` reloads them."
        click.echo(clean(note), err=True)


def _cron(task: TaskInfo) -> str:
    """With its zone, where the times beside it are in another."""
    from qtop.cron import host_timezone

    is_elsewhere = task.timezone not in (None, host_timezone())
    return fmt.text(f"{task.cron} ({task.timezone})" if is_elsewhere else task.cron)


def _usual_time(task: TaskInfo) -> str:
    usual = fmt.running_time(task.run_p50_s)
    return f"{usual}, now {fmt.running_time(task.slow_run_s)}" if task.slow_run_s else usual


def print_events(events: Sequence[Event], when_empty: str) -> None:
    columns = [
        Column("Time", lambda event: local_time(epoch_s(event.at), with_date=True)),
        _text("Who", "actor")._replace(shrinks_to=12),
        Column("Action", lambda event: fmt.text(event.action), state=attrgetter("level")),
        _text("What", "message"),
    ]
    print_table(columns, events, when_empty)
