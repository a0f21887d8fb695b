"""Reads durations, delays and rates as people type them."""

import re
from contextlib import suppress
from datetime import timedelta

from qtop.errors import BadInput
from qtop.text import cut

LONGEST_DURATION_S = 100 * 365 * 86400
_SMALLEST_TIMESTAMP = 1e9  # Seconds from 1970 to 2001.

_UNIT_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"


def parse_duration(value: object) -> float:
    """Seconds in a number, or in text such as "90", "5m", "1h30m" or "2 days"."""
    seconds = -1.0
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and len(value) < 100:
        text = value.strip().lower()
        part = rf"({_NUMBER})\s*([a-z]+)\s*"
        if text in ("forever", "for ever", "never"):
            seconds = LONGEST_DURATION_S
        elif re.fullmatch(_NUMBER, text):
            seconds = float(text)
        elif re.fullmatch(f"(?:{part})+", text):
            parts = re.findall(part, text)
            if all(unit in _UNIT_SECONDS for _, unit in parts):
                seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    if not 0 <= seconds <= LONGEST_DURATION_S:
        raise BadInput(
            f'{cut(repr(value), 60)} is not a duration. Use seconds, or text like "30s", "5m" or "1h30m" '
            "(from 0 to 100 years)."
        )
    return float(seconds)


def parse_delay(value: object) -> float:
    """Like `parse_duration`, for how long a job is to wait. A moment that has passed means now."""
    if isinstance(value, str) and re.fullmatch(r"0\d{2,}", value.strip()):
        raise BadInput(
            f"'{cut(value.strip(), 60)}' could be a time of day or a number of seconds. "
            'Give a delay with its unit, such as "230s" or "2h30m".'
        )
    if isinstance(value, str) and re.fullmatch(r"20\d\d(0[1-9]|1[0-2])[0-3]\d", value.strip()):
        raise BadInput(f"'{value.strip()}' looks like a date, not a delay. Give the seconds from now.")
    if isinstance(value, str) and re.match(rf"\s*-{_NUMBER}", value):
        return min(0.0, parse_duration(value.strip()[1:]))
    number = float(value) if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()) else value
    if isinstance(number, int | float) and abs(number) >= _SMALLEST_TIMESTAMP:
        raise BadInput(
            f"{cut(repr(value), 60)} looks like a point in time, not a delay. Give the seconds from now."
        )
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return 0.0 if isinstance(seconds, int | float) and seconds < 0 else parse_duration(value)


def parse_rate(value: object) -> tuple[int, float]:
    """How many, and in how many seconds, from text such as "10/s", "100 per hour" or "3/5m"."""
    found = re.fullmatch(r"\s*([1-9]\d{0,8})\s*(?:/|per )\s*(\d?)(.{0,20})", str(value).lower())
    with suppress(BadInput):
        if (
            found
            and (period_s := parse_duration((found[2] or "1") + found[3]))
            and re.search("[a-z]", found[3])
        ):
            return int(found[1]), period_s
    raise BadInput(f'{cut(repr(value), 60)} is not a rate. Write it like "10/s", "100/h" or "3/5m".')
