"""How values read in a table, for the console and the command line alike. Unknown is a dash."""

import re
import time
from contextlib import suppress

import msgspec

from qtop.errors import QtopError, require_names
from qtop.health import lacking_evidence
from qtop.job_filters import with_terms_read
from qtop.model import Alert, Job, JobFilter, JudgedQueue, JudgedSnapshot, Run, share_done
from qtop.text import clean, duration, rate, short_duration
from qtop.times import epoch_s, local_time

UNKNOWN = "—"
NEVER = "never"

_HALF_A_YEAR_S = 182 * 86400
_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?(?:ms)?"


def text(value: object) -> str:
    return UNKNOWN if value is None or value == "" else clean(str(value))


def start_of(whole: str, width: int) -> str:
    """As much as fits in so many cells, but no part of a number, which would read as another."""
    from rich.cells import set_cell_size

    start = set_cell_size(whole, max(0, width))
    for number in re.finditer(_NUMBER, whole):
        if number.end() > len(start):
            return start[: number.start()]
    return start


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def brief_count(value: int | None) -> str:
    """In five cells: 9,999, then 10k, 1.2M."""
    if value is None or value < 10_000:
        return count(value)
    size, suffix = next(each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= each[0] * 0.9995)
    return f"{value / size:.{1 if value < 9.95 * size else 0}f}{suffix}"


def span(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else duration(seconds)


def length(seconds: float | None) -> str:
    """How long something went on, in up to two units: 42s, 1m40s, 6m, 3h20m."""
    if seconds is None:
        return UNKNOWN
    whole = max(0, int(seconds))
    for size, unit, part_size, part_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            part = whole % size // part_size
            return f"{whole // size}{unit}" + (f"{part}{part_unit}" if part else "")
    return f"{whole}s"


def ago(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return f"in {duration(-seconds)}" if seconds < 0 else f"{duration(seconds)} ago"


def moment(iso_time: str | None) -> str:
    """In local time: 2027-01-02 16:00:00 CET."""
    with suppress(ValueError, OverflowError, OSError):
        return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch_s(iso_time or "")))
    return text(iso_time)


def clock(iso_time: str | None) -> str:
    """In local time: 16:00:00, with the date only where that alone could be mistaken."""
    with suppress(ValueError, OverflowError, OSError):
        return local_time(epoch_s(iso_time or ""))
    return text(iso_time)


def short_clock(iso_time: str | None) -> str:
    """Like `clock`, for a narrow column: 16:00:00, or Jan 02 16:00, or from half a year away, 2027-01-02."""
    with suppress(ValueError, OverflowError, OSError):
        at = epoch_s(iso_time or "")
        if " " in local_time(at):
            is_near = abs(time.time() - at) < _HALF_A_YEAR_S
            return time.strftime("%b %d %H:%M" if is_near else "%Y-%m-%d", time.localtime(at))
    return clock(iso_time)


def brief_clock(at: float, near: float, *, seconds: bool = True) -> str:
    """In local time: 16:00:00; or Jan 2 16:00:00, on another day than `near`."""
    local = time.localtime(at)
    day = "" if local[:3] == time.localtime(near)[:3] else f"{time.strftime('%b', local)} {local.tm_mday} "
    return day + time.strftime("%H:%M:%S" if seconds else "%H:%M", local)


def period(seconds: int) -> str:
    """Exactly, in the largest unit that divides it: 90s, 1h."""
    size, unit = next(
        each for each in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if not seconds % each[0]
    )
    return f"{seconds // size}{unit}"


def running_time(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else short_duration(seconds)


def speed(per_second: float | None) -> str:
    return UNKNOWN if per_second is None else rate(per_second)


def names(values: tuple[str, ...] | list[str]) -> str:
    return text(", ".join(values))


def health(snapshot: JudgedSnapshot) -> str:
    return "unknown" if snapshot.status == "ok" and lacking_evidence(snapshot) else snapshot.status


def missing_queue(wanted: JobFilter, snapshot: JudgedSnapshot) -> str:
    """Why no job matches, if the filter names a queue that is not there. Otherwise empty."""
    try:
        if snapshot.store_exists and (name := with_terms_read(wanted).queue):
            require_names("queue", [name], [queue.name for queue in snapshot.queues])
    except QtopError as error:
        return clean(str(error))
    return ""


def acknowledgement(alert: Alert) -> str:
    """Empty if there is none."""
    if alert.acknowledged_by is None:
        return ""
    return f"(acknowledged by {alert.acknowledged_by} until {short_clock(alert.acknowledged_until)})"


def drain(queue: JudgedQueue) -> str:
    """When the backlog clears, or why it will not."""
    is_waiting = queue.pending or queue.oldest_wait_s  # Scheduled jobs may be overdue.
    if is_waiting and queue.verdict in ("no_workers", "not_consuming", "paused"):
        return NEVER
    if queue.pending == 0:
        return "clear"
    return span(queue.drain_s) if queue.drain_s is not None else text(queue.trend)


def attempts(job: Job) -> str:
    if job.attempts is None or job.max_attempts is None:
        return count(job.attempts)
    return f"{job.attempts}/{job.max_attempts}"


def error_beside_exit_code(run: Run) -> str:
    """The attempt's error, without the words that only repeat its exit code."""
    return (run.error or "").removeprefix(f"exit status {run.exit_code}").removeprefix(": ")


def arguments(job: Job) -> str:
    words = [_argument(value) for value in job.args]
    words += [f"{name}={_argument(value)}" for name, value in job.kwargs.items()]
    return clean(" ".join(words))


def _argument(value: object) -> str:
    if isinstance(value, str):
        quote = '"' if "'" in value else "'"  # It is to be read, not run, so nothing is escaped.
        return f"{quote}{value}{quote}" if " " in value or not value else value
    return msgspec.json.encode(value).decode()


def progress(job: Job) -> str:
    """3 of 10, orders."""
    given = job.progress
    if not isinstance(given, dict) or "done" not in given:
        return (
            "" if given is None else clean(f"{given}%" if share_done(given) is not None else str(given), 200)
        )
    numbers = [f"{each:,}" for each in (given["done"], given.get("total")) if isinstance(each, int | float)]
    return clean(", ".join(filter(None, (" of ".join(numbers), str(given.get("message") or "")))))


def result(job: Job) -> str:
    return "" if job.result is None else clean(msgspec.json.encode(job.result).decode(), 2000)


def origin(job: Job) -> str:
    """What queued it, unless that was a request."""
    if job.parent is not None:
        return f"job {job.parent}, {clean(job.queued_by or '').replace('_', ' ')}"
    return "its schedule" if job.queued_by == "schedule" else clean(job.queued_by or "")
