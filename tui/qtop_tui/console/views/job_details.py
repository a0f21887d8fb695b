"""How one job reads in full."""

from itertools import chain, repeat

import msgspec

from qtop.model import Job, Run, share_done
from qtop.text import cut
from qtop_tui import format
from qtop_tui.console.lines import Line, Span, Tone, cropped, fields, fitted, gap, label, paragraph, width_of
from qtop_tui.console.progress import progress_bar

_LONGEST_ARGUMENTS = 20_000
_BAR_WIDTH = 20
_OUTPUT_LINES = 200
_LIVE_LINES = 4  # Few, so that the latest is in view.


def draw_job(job: Job, width: int) -> list[Line]:
    lines = paragraph(_arguments(job), width, lead=label("Arguments"))
    if job.error:
        lines += paragraph(job.error, width, "critical", label("Error"))
    if job.progress is not None:
        bar = progress_bar(share_done(job.progress), _BAR_WIDTH)
        lines.append(
            cropped([*label("Progress"), *bar, Span(" · " * bool(bar) + format.progress(job))], width)
        )
    if job.result is not None:
        lines += paragraph(format.result(job), width, lead=label("Result"))
    always = {
        "State": job.state,
        "Queue": format.text(job.queue),
        "Attempts": format.attempts(job),
        "Run time": format.running_time(job.running_s),
        "Worker": format.text(job.worker_name or job.worker),
    }
    extras = {
        "Merged": job.merged,
        "Priority": job.priority,
        "Lock": job.lock,
        "Queued by": format.origin(job),
    }
    times = {"Created": job.created_at, "Due": job.due_at, "Started": job.started_at, "Ended": job.ended_at}
    facts = always | ({} if job.exit_code is None else {"Exit code": str(job.exit_code)})
    facts |= {name: format.text(value) for name, value in extras.items() if value}
    lines += fields(facts | {name: format.clock(time) for name, time in times.items() if time}, width)
    if job.runs:
        lines += [_rule("Attempts", width), *_draw_runs(job.runs, width)]
    if job.output:
        end = job.output.splitlines()[-(_LIVE_LINES if job.state == "processing" else _OUTPUT_LINES) :]
        lines += [_rule("End of the output · l reads it all", width), *paragraph("\n".join(end), width)]
    return lines


def _rule(title: str, width: int) -> Line:
    line = [Span("─ ", "border"), Span(title, "muted"), gap(1)]
    return [*line, Span("─" * (width - width_of(line)), "border")]


def _draw_runs(runs: list[Run], width: int) -> list[Line]:
    """The latest first, one line each."""
    rows = [_cells(run) for run in reversed(runs)]
    widths = [max(width_of([cell]) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for *cells, outcome in rows:
        padded = (fitted([cell], size + 2) for cell, size in zip(cells, widths, strict=False) if size)
        lines.append(cropped([*chain.from_iterable(padded), outcome], width))
    return lines


def _cells(run: Run) -> list[Span]:
    tone: Tone = "accent" if run.ended_at is None else "critical" if run.error else "ok"
    outcome = {"accent": "running", "ok": "succeeded"}.get(tone) or format.error_beside_exit_code(run)
    return [
        Span(str(run.attempt), "strong"),
        Span(format.short_clock(run.started_at)),
        Span(format.running_time(run.running_s)),
        Span(cut(format.text(run.worker_name or run.worker), 20), "muted"),
        Span("" if run.exit_code is None else f"exit {run.exit_code}", tone),
        Span(outcome, tone),
    ]


def _arguments(job: Job) -> str:
    given = [*zip(chain(job.params, repeat("")), job.args, strict=False), *job.kwargs.items()]
    words = [f"{name}{'=' if name else ''}{msgspec.json.encode(value).decode()}" for name, value in given]
    return cut(", ".join(words), _LONGEST_ARGUMENTS) or "none"
