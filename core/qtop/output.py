"""A job's output is stored in chunks, much as it was printed. This makes lines of them for a reader."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import eq
from zlib import crc32

from msgspec import Struct

from qtop.errors import BadInput, NotFound
from qtop.masking import MaskedCall
from qtop.model import Job, Output
from qtop.terminal_text import is_plain, rendered
from qtop.text import plural

# Of each attempt, in bytes.
KEPT_START = 256 * 1024
KEPT_END = 768 * 1024

_IN_A_JOB = 32 * 1024
# Text beside a gap is not shown, since what marks it as a secret may be in the gap.
_AFTER_GAP = 4000
_BEFORE_GAP = 1000

Mask = Callable[[str], str]


class Chunk(Struct, array_like=True, gc=False):
    """The text of the bytes from `start` to `stop`. Only an attempt's last chunk is ever rewritten."""

    start: int
    stop: int
    text: str


class Cursor(Struct):
    """How far a reader has come: through so many whole lines of the chunk at `start`."""

    start: int
    lines: int
    stop: int

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not re.fullmatch(r"[0-9]{1,18}\.[0-9]{1,9}\.[0-9]{1,18}", text):
            raise BadInput("That cursor did not come from a job's output.")
        return cls(*map(int, text.split(".")))

    def __str__(self) -> str:
        return f"{self.start}.{self.lines}.{self.stop}"


def chosen_attempt(job: Job, attempt: int | None) -> int:
    latest = latest_attempt(job)
    if attempt is not None and attempt > latest:
        raise NotFound(f"Job {job.id} has had {plural(latest, 'attempt')}, so there is no attempt {attempt}.")
    return attempt or latest


def latest_attempt(job: Job) -> int:
    if job.runs is not None:
        return job.runs[-1].attempt if job.runs else 0
    return job.attempts or int(bool(job.output or job.error))


def is_output_kept(job: Job, attempt: int) -> bool:
    """Whether no output means that it printed nothing. Release 0.1 kept little, and no worker's name."""
    return any(run.attempt == attempt and run.worker_name for run in job.runs or ())


def output_of(
    job: Job, attempt: int, chunks: Sequence[Chunk] | None, cursor: Cursor | None, *, reveal: bool
) -> Output:
    """`job` is unmasked. `chunks` is None if nothing has been added since `cursor`."""
    latest = latest_attempt(job)
    has_not_ended = job.runs[-1].ended_at is None if job.runs else job.state == "processing"
    output = Output(
        lines=[],
        cursor=str(cursor) if cursor else None,
        attempt=attempt,
        attempts=latest,
        is_running=has_not_ended and attempt == latest,
        state=job.state,
    )
    if chunks is None:
        return output
    last, mask = chunks[-1] if chunks else Chunk(0, 0, ""), _mask_for(job, reveal)
    output.cursor = str(Cursor(last.start, last.text.count("\n"), last.stop))
    output.lines = _text(chunks, mask).split("\n")
    if cursor:
        before = _text(_up_to(chunks, cursor), mask).split("\n")
        # The reader's last line may have been unfinished, so it is always sent again.
        same = sum(takewhile(bool, map(eq, before[:-1], output.lines[:-1])))
        output.lines, output.replaces = output.lines[same:], len(before) - same
    return output


def end_of_output(job: Job, chunks: Sequence[Chunk], *, reveal: bool) -> str | None:
    """For `Job.output`."""
    text = _text(chunks, _mask_for(job, reveal))
    return (text if len(text) <= _IN_A_JOB else f"…{text[1 - _IN_A_JOB :]}") or None


def output_in_job(job: Job, attempt: int | None, cursor: str | None, *, reveal: bool) -> Output:
    """For a system that keeps only the last attempt's traceback."""
    text = job.output or job.error or ""
    if (chosen := chosen_attempt(job, attempt)) < latest_attempt(job):
        text = ""
    output = output_of(job, chosen, [Chunk(0, len(text), text)], None, reveal=reveal)
    # The text is replaced whole, so the cursor need only count its lines and tell it from another text.
    output.replaces = Cursor.parse(cursor).lines if cursor else 0
    output.cursor = str(Cursor(0, len(output.lines), crc32(text.encode(errors="replace"))))
    if output.cursor == cursor:
        output.lines, output.replaces = [], 0
    return output


def _mask_for(job: Job, reveal: bool) -> Mask:
    return str if reveal else MaskedCall(job.args, job.kwargs, job.params).mask


def _up_to(chunks: Sequence[Chunk], cursor: Cursor) -> list[Chunk]:
    read = [chunk for chunk in chunks if chunk.start == cursor.start or chunk.stop <= cursor.start]
    if read and (last := read[-1]).start == cursor.start:
        lines = last.text.split("\n")[: cursor.lines]
        read[-1] = Chunk(last.start, last.stop, "".join(f"{line}\n" for line in lines))
    return read


def _text(chunks: Sequence[Chunk], mask: Mask) -> str:
    stretches = _stretches(chunks)
    text, shown_to = "", 0
    for stretch in stretches:
        # Masked first too, since a redrawn line may keep a secret and lose the word that marked it.
        part = mask("".join(chunk.text for chunk in stretch))
        if start := stretch[0].start:
            hidden = _hidden_after_gap(stretch, part, mask)
            if not (part := part[hidden:]) and stretch is not stretches[-1]:
                continue
            text = text[: max(text.rfind("\n") + 1, len(text) - _BEFORE_GAP)]
            line_break = "\n" if text and not text.endswith("\n") else ""
            text += f"{line_break}[qtop left out about {_size(start + hidden - shown_to)} here]\n"
        text, shown_to = text + (part if is_plain(part) else mask(rendered(part))), stretch[-1].stop
    return mask(text) if len(stretches) > 1 else text


def _hidden_after_gap(stretch: list[Chunk], text: str, mask: Mask) -> int:
    """In characters. A progress bar's bytes come to so few that its first chunks are margin enough."""
    first = mask("".join(chunk.text for chunk in stretch if chunk.start < stretch[0].start + _AFTER_GAP))
    return min(len(first), _AFTER_GAP + text[_AFTER_GAP : 2 * _AFTER_GAP].find("\n") + 1)


def _stretches(chunks: Sequence[Chunk]) -> list[list[Chunk]]:
    """Those that have no gap."""
    stretches: list[list[Chunk]] = []
    for chunk in chunks:
        if not stretches or chunk.start != stretches[-1][-1].stop:
            stretches.append([])
        stretches[-1].append(chunk)
    return stretches


def _size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return plural(count, "byte")
