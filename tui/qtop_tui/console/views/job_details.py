"""How one job reads in full."""

from itertools import chain, repeat

import msgspec

from qtop.model import Job
from qtop.text import cut
from qtop_tui import format
from qtop_tui.console.lines import Line, Span, fields, label, paragraph

_LONGEST_ARGUMENTS = 20_000


def draw_job(job: Job, width: int) -> list[Line]:
    lines = paragraph(_arguments(job), width, lead=label("Arguments"))
    if job.error:
        lines += paragraph(job.error, width, "critical", label("Error"))
    always = {
        "State": job.state,
        "Queue": format.text(job.queue),
        "Attempts": format.attempts(job),
        "Run time": format.running_time(job.running_s),
        "Worker": format.text(job.worker),
    }
    extras = {"Merged": job.merged, "Priority": job.priority, "Lock": job.lock}
    times = {"Created": job.created_at, "Due": job.due_at, "Started": job.started_at, "Ended": job.ended_at}
    lines += fields(always | {name: format.text(value) for name, value in extras.items() if value}, width)
    lines += fields({name: format.moment(time) for name, time in times.items() if time}, width)
    if job.output:
        lines += [[Span("─" * width, "border")], *paragraph(job.output, width)]
    return lines


def _arguments(job: Job) -> str:
    given = [*zip(chain(job.params, repeat("")), job.args, strict=False), *job.kwargs.items()]
    words = [f"{name}{'=' if name else ''}{msgspec.json.encode(value).decode()}" for name, value in given]
    return cut(", ".join(words), _LONGEST_ARGUMENTS) or "none"
