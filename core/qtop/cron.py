"""Cron expressions and time zones, as crontabs have them."""

import functools
import math
import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from qtop.errors import BadInput, suggestion
from qtop.text import cut

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONG_NAMES = (
    "sunday|monday|tuesday|wednesday|thursday|friday|saturday|"
    "january|february|march|april|june|july|august|september|october|november|december"
)
_LONGEST = 500
_LONGEST_ZONE = 60
_DAY = timedelta(days=1)
_SEARCHED_YEARS = 50


def checked_cron(typed: str) -> str:
    """With single spaces, if it is an expression that will ever match."""
    text = " ".join(typed.split())
    quoted = f"'{cut(text, 60)}'"
    if text.lower() == "@reboot":
        raise BadInput("qtop has no @reboot. Leave that line to cron or systemd.")
    if text.startswith("@") and text.lower() not in _SHORTHANDS:
        raise BadInput(f"{quoted} is not one of {', '.join(_SHORTHANDS)}.")
    if len(text) > _LONGEST or len(_five_fields(text).split()) != 5:
        raise BadInput(f"{quoted} must be five fields and no more: minute, hour, day, month and weekday.")
    try:
        next_tick(text, "UTC", time.time())
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        wraps = any(int(first) > int(last) for first, last in re.findall(r"(\d{1,2})-(\d{1,2})", text))
        hint = " A range cannot wrap around: write 22-2 as 22-23,0-2." * wraps
        raise BadInput(f"in {quoted}, the {field} is wrong, or never comes.{hint}") from None
    except StopIteration:
        raise BadInput(f"{quoted} never matches: no month has such a day.") from None
    return text


def checked_timezone(typed: str) -> str:
    typed = cut(typed.strip(), _LONGEST_ZONE)
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(typed).key
    known = {name.lower(): name for name in available_timezones()}
    if name := known.get(typed.lower().replace(" ", "_")):
        return name
    hint = suggestion(typed, known.values()) or " Give one such as Europe/Berlin, or UTC."
    raise BadInput(f"there is no time zone '{typed}'.{hint}")


@functools.cache
def host_timezone() -> str | None:
    """None where it has no name, as when /etc/localtime is a copy."""
    import tzlocal

    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(str(tzlocal.get_localzone())).key
    return None


def next_tick(cron: str, timezone: str | None, after: float) -> float:
    zone = ZoneInfo(timezone) if timezone else None
    if not has_fixed_time(cron):
        return _next_real_time(_five_fields(cron), zone, after)
    ticks = CronSim(_five_fields(cron), datetime.fromtimestamp(after, zone))
    # In the hour that is repeated in autumn, it may first offer a time from the earlier of the two.
    while (tick := next(ticks).timestamp()) <= after:
        pass
    return tick


def _next_real_time(fields: str, zone: ZoneInfo | None, after: float) -> float:
    """Cronsim is given no zone: it goes wrong where the clock changes at midnight, or by part of an hour."""

    def shown_at(moment: float) -> datetime:
        return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)

    # If the clock is about to go back, earlier readings will come again.
    start, best = min(shown_at(after), shown_at(after + _DAY.total_seconds()) - _DAY), math.inf
    readings = CronSim(fields, start)
    while True:
        reading = next(readings)
        moments = [reading.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)]
        real = [each for each in moments if shown_at(each) == reading]
        best = min([best, *(each for each in real if each > after)])
        if real and real[0] >= best:
            return best
        if reading.year > start.year + _SEARCHED_YEARS:  # It matches only times that are skipped in spring.
            return min(best, moments[0])


def has_fixed_time(cron: str) -> bool:
    """Debian's cron does not repeat such a job when the clock goes back."""
    return not any(field.startswith("*") for field in _five_fields(cron).split()[:2])


@functools.lru_cache(maxsize=2000)
def _five_fields(cron: str) -> str:
    """As cronsim takes them."""
    fields = re.sub(_LONG_NAMES, lambda name: name[0][:3], _SHORTHANDS.get(cron.lower(), cron.lower()))
    others, space, weekdays = fields.rpartition(" ")
    return others + space + re.sub(r"(?<!sun)(?<!0)-(sun|0)\b", "-7", weekdays)
