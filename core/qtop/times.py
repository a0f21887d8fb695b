"""Points in time as people type and read them: on this host's clock, in its time zone."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta

from qtop.durations import LONGEST_DURATION_S, parse_duration
from qtop.errors import BadInput
from qtop.text import cut

_CLOCK = r"(?:(today|yesterday|tomorrow) ?)?(?:(\d\d?)(?:[:.](\d\d)(?::(\d\d))?)? ?([ap]m)?)?"
_WITH_DATE_AFTER_S = 20 * 3600
_EARLIEST, _LATEST = -2.2e9, 2.5e11  # In 1900 and 9892: far enough from where date arithmetic overflows.


def parse_past(text: str, after: float | None = None) -> float:
    """Seconds since 1970, from an age such as "6h", a clock time, or an ISO date or time.

    A clock time is the latest that has passed; or with `after`, the first that follows that moment.
    """
    typed, now = " ".join(text.lower().split()), time.time()
    if typed == "now":
        return now
    if typed.replace(".", "", 1).isdigit() and not re.fullmatch(r"20\d{6}", typed):
        raise BadInput(
            f"'{cut(typed, 60)}' could be a clock time or an age. Write it like 02:30, or like 90m."
        )
    with suppress(ValueError, OverflowError):
        if typed and (clock := re.fullmatch(_CLOCK, typed)):
            return _clock_time(clock, now, after)
        return min(max(_iso_time(typed), _EARLIEST), _LATEST)
    with suppress(BadInput):
        return max(0.0, now - parse_duration(typed.removesuffix(" ago").removeprefix("-")))
    raise BadInput(
        f"'{cut(text, 60)}' is not a time. Give an age such as 6h, a clock time such as 02:30, "
        "or a date such as 2027-01-02T02:30."
    )


def names_a_time(text: str) -> bool:
    """Whether it is a clock time or a date, rather than a delay."""
    return bool(re.search(r"(?i):|\d-\d|\dt\d|\d ?[ap]m\b|today|tomorrow", text))


def parse_future(text: str) -> float:
    """Seconds since 1970, from an ISO date or time, or from a clock time: the next that is to come."""
    typed, now = " ".join(text.lower().split()), time.time()
    with suppress(ValueError, OverflowError):
        clock = re.fullmatch(_CLOCK, typed) if names_a_time(typed) else None
        if 0 < (at := _clock_time(clock, now, now) if clock else _iso_time(typed)) < now + LONGEST_DURATION_S:
            return at
    raise BadInput(
        f"'{cut(text, 60)}' is not a time that qtop takes. Give a delay such as 10m, a clock time such as "
        "02:30 or 'tomorrow 9am', or a date such as 2027-01-02T02:30Z."
    )


def parse_range(since: str | None, until: str | None) -> tuple[float | None, float | None]:
    start = None if since is None else parse_past(since)
    end = None if until is None else parse_past(until, after=start)
    if start is not None and start > (time.time() + 60 if end is None else end):
        later = "is in the future" if end is None else f"is after the end, {local_time(end)}"
        raise BadInput(f"The start, {local_time(start)}, {later}.")
    return start, end


def epoch_s(timestamp: str) -> float:
    """Of a time as the model spells it."""
    return datetime.fromisoformat(timestamp).timestamp()


def local_time(at: float, *, with_date: bool = False) -> str:
    """02:40:15, or where that alone could be mistaken, 2027-01-02 02:40:15."""
    is_near = not with_date and -_WITH_DATE_AFTER_S / 5 < time.time() - at < _WITH_DATE_AFTER_S
    return time.strftime("%H:%M:%S" if is_near else "%Y-%m-%d %H:%M:%S", time.localtime(at))


def _iso_time(typed: str) -> float:
    return datetime.fromisoformat(re.sub(r" ?utc$", "z", typed).upper()).timestamp()


def _clock_time(clock: re.Match[str], now: float, after: float | None) -> float:
    day, hour, minute, second, half = clock.groups()
    hours = int(hour or 0)
    if half:
        if not 1 <= hours <= 12:
            raise ValueError
        hours = hours % 12 + (12 if half == "pm" else 0)
    start = datetime.fromtimestamp(now if day or after is None else after)
    moment = start.replace(hour=hours, minute=int(minute or 0), second=int(second or 0), microsecond=0)
    if day:
        days = {"yesterday": -1, "today": 0, "tomorrow": 1}[day]
    elif after is None:
        days = -(moment.timestamp() > now)
    else:
        days = moment.timestamp() < after
    return (moment + timedelta(days=days)).timestamp()
