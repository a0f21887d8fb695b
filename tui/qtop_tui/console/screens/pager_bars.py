"""What the pager says around the text: whose output it is, and how that attempt went."""

from qtop.output import is_output_kept
from qtop_tui import format
from qtop_tui.console.job_output import JobOutput
from qtop_tui.console.lines import Line, Span, Tone, badge, elided, gap, paragraph, spread
from qtop_tui.console.tones import STATE_TONES, SYMBOLS

_LONGEST_ID = 20
_END_OF_TEXT = 2000


def title(read: JobOutput, width: int) -> Line:
    job, state = read.job, read.output.state
    left = [
        Span(f" Job {elided(format.text(job.id), _LONGEST_ID)} ", "accent"),
        Span(format.text(job.task), "strong"),
        Span(f" {format.arguments(job)}", "muted"),
    ]
    secrets = [badge("secrets shown", "warning"), gap(1)] if read.revealed else []
    return spread(left, [gap(1), *secrets, badge(state, STATE_TONES[state])], width)


def attempt(read: JobOutput) -> list[Line]:
    """With its error, unless the text ends with that."""
    output, run = read.output, read.run
    if not output.attempt:
        return [[Span(f" {SYMBOLS['muted']} Not started", "muted")]]
    outcome, tone = _outcome(read)
    running_s = run.running_s
    if running_s is not None and output.is_running:
        running_s += read.read_at - read.job_read_at
    facts = [
        _times(run.started_at, None if output.is_running else run.ended_at),
        None if running_s is None else format.running_time(running_s),
        run.worker_name or run.worker,
    ]
    line = [Span(f" {SYMBOLS[tone]} ", tone), Span(_which(read))]
    for span in (Span(outcome, tone), *(Span(fact or "") for fact in facts)):
        line += [Span(" · ", "muted"), span] if span.text else []
    error = format.error_beside_exit_code(run).strip()
    return [line] if error in read.text[-_END_OF_TEXT:] else [line, [gap(3), Span(error, "critical")]]


def nothing_printed(read: JobOutput, width: int) -> list[Line]:
    output = read.output
    if not output.attempt:
        text = "This job never ran", ""
        if not read.is_final:
            text = "This job has not started", "What it prints will appear here."
    elif output.is_running:
        text = "This job has printed nothing yet", "What it prints will appear here."
    elif read.run.started_at is None and output.attempt < output.attempts:
        text = "Nothing was kept of this attempt", "Press ] for the next."
    else:
        others = "Press [ or ] for another attempt." if output.attempts > 1 else ""
        text = f"This {'attempt' if others else 'job'} printed nothing", others
        if not is_output_kept(read.job, output.attempt):
            text = f"No output was kept for this {'attempt' if others else 'job'}", others
    return [*paragraph(text[0], width, "strong"), [], *paragraph(text[1], width, "muted")]


def _which(read: JobOutput) -> str:
    """Of those allowed, as in the list of jobs. A retry by hand allows them anew, but the numbers go on."""
    job, output = read.job, read.output
    if job.max_attempts is None or job.attempts is None:
        return f"Attempt {output.attempt}"
    return f"Attempt {output.attempt} of {output.attempts + max(0, job.max_attempts - job.attempts)}"


def _outcome(read: JobOutput) -> tuple[str, Tone]:
    output, run = read.output, read.run
    if output.is_running:
        return "running", "accent"
    code = "" if run.exit_code is None else f"exit {run.exit_code}"
    is_last = output.attempt == output.attempts
    if is_last and output.state == "cancelled":
        return code or "cancelled", "muted"
    if is_last and output.state == "processed":
        return code or "succeeded", "ok"
    return (code or "failed", "critical") if run.error or run.exit_code else (code, "muted")


def _times(started_at: str | None, ended_at: str | None) -> str | None:
    if started_at and ended_at:
        # The run time beside it says on which day it ended.
        start, end = format.clock(started_at), format.clock(ended_at)
        return start if start == end else f"{start}-{end.rpartition(' ')[2]}"
    if started_at:
        return f"started {format.clock(started_at)}"
    return ended_at and f"ended {format.clock(ended_at)}"
