"""A command for each operator action."""

import sys
from typing import Any

import click

from qtop.actions import Plan
from qtop.errors import BadInput, NotFound, Refused
from qtop.model import JobFilter, Worker
from qtop.monitor import Monitor
from qtop.text import clean, cut
from qtop_tui.cli.listings import note_why_empty
from qtop_tui.cli.options import dry_run, job_filters, stacked, with_monitor, yes
from qtop_tui.cli.tables import print_jobs

_PREVIEWED = 10
_PROGRESS_FROM = 2000

_acting = stacked(yes, dry_run, with_monitor)


def _job_command(name: str, summary: str) -> click.Command:
    @click.command(name.replace("_", "-"), help=f"{summary}\n\nGive ids, or filters as for `qtop jobs`.")
    @click.argument("ids", metavar="[ID]...", nargs=-1)
    @job_filters
    @_acting
    def command(monitor: Monitor, ids: tuple[str, ...], yes: bool, dry_run: bool, **filters: Any) -> int:
        monitor.permitted(name)
        # An unset shell variable must not widen a filter to every job.
        if any(isinstance(value, str) and not value.strip() for value in filters.values()):
            raise BadInput("A filter is empty. Leave it out, or give it a value.")
        wanted = JobFilter(**filters)
        if bool(ids) == (wanted != JobFilter()):
            raise BadInput(
                f"Say which jobs to {name.replace('_', ' ')}: either ids, or filters such as --state dead."
            )
        plan = monitor.plan(name, ids or wanted)
        if not plan.ids:
            note_why_empty(monitor, 0, wanted)
            click.echo("No jobs match.")
            return 0
        return _carry_out(monitor, plan, yes, dry_run)

    return command


def _queue_command(name: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @click.argument("queues", metavar="QUEUE...", nargs=-1, required=True)
    @_acting
    def command(monitor: Monitor, queues: tuple[str, ...], yes: bool, dry_run: bool) -> int:
        return _carry_out(monitor, monitor.plan(name, queues), yes, dry_run)

    return command


retry = _job_command("retry", "Run failed, dead or cancelled jobs again.")
run_now = _job_command("run_now", "Run scheduled jobs now.")
cancel = _job_command("cancel", "Stop jobs, whether waiting or running.")
discard = _job_command("discard", "Delete jobs for good.")
pause = _queue_command("pause", "Start no more of a queue's jobs.")
resume = _queue_command("resume", "Let a paused queue run again.")


@click.command()
@click.argument("worker_id", metavar="[ID]", required=False)
@click.option("--stale", is_flag=True, help="Every stale worker, in place of an id.")
@_acting
def unregister(monitor: Monitor, worker_id: str | None, stale: bool, yes: bool, dry_run: bool) -> int:
    """Remove a worker, or all stale workers, from the table."""
    if stale == (worker_id is not None):
        raise click.UsageError("Give either a worker's id, or --stale")
    monitor.permitted("unregister")
    workers = monitor.poll().workers or []
    chosen = (
        [each for each in workers if each.status == "stale"]
        if worker_id is None
        else [_worker(workers, worker_id)]
    )
    if not chosen:
        click.echo("No worker is stale.")
        return 0
    return _carry_out(monitor, _plan_for(monitor, "unregister", chosen), yes, dry_run)


@click.command()
@click.argument("worker_ids", metavar="ID...", nargs=-1, required=True)
@_acting
def quiet(monitor: Monitor, worker_ids: tuple[str, ...], yes: bool, dry_run: bool) -> int:
    """Have workers finish their jobs and take no more."""
    monitor.permitted("quiet")
    workers = monitor.poll().workers or []
    chosen = [_worker(workers, each) for each in worker_ids]
    return _carry_out(monitor, _plan_for(monitor, "quiet", chosen), yes, dry_run)


def _worker(workers: list[Worker], worker_id: str) -> Worker:
    if found := next((each for each in workers if each.id == worker_id), None):
        return found
    named = [each.id for each in workers if each.name == worker_id]
    hint = f" That is a name; its id is '{named[0]}'." if len(named) == 1 else " See: qtop workers"
    raise NotFound(f"No worker has the id '{cut(worker_id, 200)}'.{hint}")


def _plan_for(monitor: Monitor, action: str, workers: list[Worker]) -> Plan:
    return monitor.plan(action, [each.id for each in workers], f"{workers[0].name} ({workers[0].id})")


@click.command()
@click.option("--temporary", is_flag=True, help="One that leaves when nothing is due.")
@_acting
def start_worker(monitor: Monitor, temporary: bool, yes: bool, dry_run: bool) -> int:
    """Start one worker on the target's host, up to the maximum."""
    return _carry_out(
        monitor, monitor.plan("start_temporary_worker" if temporary else "start_worker"), yes, dry_run
    )


def preview(monitor: Monitor, plan: Plan) -> None:
    click.echo(clean(f"Would {plan.question[0].lower()}{plan.question[1:-1]}. {plan.consequence}"))
    if plan.action.subject == "job":
        jobs = [monitor.job(each) for each in plan.ids[:_PREVIEWED]]
        print_jobs([jobs] if jobs else [])
        if len(plan.ids) > len(jobs):
            click.echo(f"… and {len(plan.ids) - len(jobs):,} more")
        for job in jobs:
            if job.state not in plan.action.states:
                click.echo(clean(f"Job {job.id} is {job.state}, so it would be left as it is."))


def _carry_out(monitor: Monitor, plan: Plan, yes: bool, dry_run: bool) -> int:
    if dry_run:
        preview(monitor, plan)
        return 0
    if plan.action.destroys and not yes:
        _confirm(plan)
    is_hidden = len(plan.ids) <= _PROGRESS_FROM or not sys.stderr.isatty()
    with click.progressbar(length=len(plan.ids), file=sys.stderr, hidden=is_hidden, show_pos=True) as bar:
        outcome = monitor.perform(plan, lambda done: bar.update(done - bar.pos))
    click.echo(clean(outcome.message), err=bool(outcome.skipped and not outcome.done))
    return int(bool(outcome.skipped))


def _confirm(plan: Plan) -> None:
    click.echo(f"{clean(plan.consequence)}\n{clean(plan.question)} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        click.echo(err=True)
    if answer.strip().lower() not in ("y", "yes"):
        raise Refused(
            "Nothing was changed." if answer else "Nothing was changed. To go ahead unasked, pass --yes."
        )
