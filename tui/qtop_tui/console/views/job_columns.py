"""How a job reads in a list."""

from msgspec.structs import replace

from qtop.model import Job, share_done
from qtop_tui import format
from qtop_tui.console.lines import Line, Span
from qtop_tui.console.progress import progress_bar
from qtop_tui.console.tones import STATE_TONES
from qtop_tui.console.widgets.columns import Column, cell, clock_cell


def _task_and_arguments(job: Job) -> Line:
    return [Span(format.text(job.task), "strong"), Span(f" {format.arguments(job)}", "muted")]


def _time(job: Job) -> Line:
    """When it came to its state, or is due to leave it."""
    if job.state in ("scheduled", "pending", "failed"):
        return clock_cell(job.due_at or job.ended_at or job.created_at, job.age_s)
    return clock_cell(job.started_at if job.state == "processing" else job.ended_at, job.age_s)


def _error_or_progress(job: Job) -> Line:
    if job.state == "processing" and job.progress is not None:
        return progress_bar(share_done(job.progress), 12) or [Span(format.progress(job), "muted")]
    return [Span(job.error or "", STATE_TONES[job.state])]


def _worker(job: Job) -> Line:
    return cell(format.text(job.worker_name or job.worker), "muted")


COLUMNS: list[Column[Job]] = [
    Column("Id", lambda job: cell(format.text(job.id), "muted"), shrinks_to=9, cuts_middle=True),
    Column("State", lambda job: cell(job.state, STATE_TONES[job.state])),
    Column("Queue", lambda job: cell(format.text(job.queue)), shrinks_to=7),
    Column("Task", _task_and_arguments, shrinks_to=14),
    Column("Worker", _worker, shrinks_to=14, optional=2, cuts_middle=True),
    Column("Tries", lambda job: cell(format.attempts(job)), numeric=True, optional=1),
    Column("When", _time, numeric=True),
    Column("", lambda job: cell(format.ago(job.age_s), "muted"), numeric=True, optional=3),
    Column("Ran", lambda job: cell(format.running_time(job.running_s)), numeric=True),
    Column("Error", _error_or_progress, shrinks_to=21),
]
COLUMNS_WITH_PROGRESS = [*COLUMNS[:-1], replace(COLUMNS[-1], title="Progress or error")]
