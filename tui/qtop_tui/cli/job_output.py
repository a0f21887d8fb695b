"""qtop output: what a job has printed, and with --follow, what it prints next."""

import click

from qtop.model import Output
from qtop.monitor import Monitor
from qtop.output import is_output_kept
from qtop_tui.cli.following import Follower, Printer, note, shown
from qtop_tui.cli.options import with_monitor

_GIVE_UP_AFTER_S = 300


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on printing, through retries, until the job ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="By default, the latest.")
@click.option("--reveal", is_flag=True, help="Show secrets, which are otherwise masked.")
@with_monitor
def output(monitor: Monitor, job_id: str, follow: bool, attempt: int | None, reveal: bool) -> None:
    """Print a job's output, even while it runs."""
    first = monitor.output(job_id, attempt, reveal=reveal)
    if not follow or (attempt and not first.is_running):
        _print_whole(monitor, job_id, first, is_chosen=attempt is not None)
        return
    if not first.attempt and not first.is_final:
        note(f"Job {job_id} is {first.state}. Waiting for it to start.")
    printer, follower = Printer(), Follower(monitor, job_id, reveal=reveal, patience_s=_GIVE_UP_AFTER_S)
    for change in follower.changes(first, is_chosen=attempt is not None):
        printer.add(change)
    printer.finish()
    if change.state != "processed" and attempt is None:
        note(f"Job {job_id} is {change.state}.")


def _print_whole(monitor: Monitor, job_id: str, found: Output, *, is_chosen: bool) -> None:
    if text := "\n".join(map(shown, found.lines)).removesuffix("\n"):
        click.echo(text)
    elif not found.attempt:
        note(f"Job {job_id} is {found.state}, and has not run.")
    elif found.is_running:
        note(f"Job {job_id} has printed nothing yet.")
    elif not is_output_kept(monitor.job(job_id), found.attempt):
        note(f"No output was kept for this attempt of job {job_id}.")
    else:
        note(f"Job {job_id} printed nothing.")
    if found.attempts > 1 and not is_chosen:
        is_kept = is_output_kept(monitor.job(job_id), before := found.attempt - 1) or any(
            monitor.output(job_id, before).lines
        )
        earlier = "For an earlier one, use --attempt." if is_kept else "No earlier output was kept."
        note(f"That was attempt {found.attempt}. {earlier}")
