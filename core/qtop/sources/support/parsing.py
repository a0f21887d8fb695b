"""Reads values from systems that check no types. A value that makes no sense is unknown, not an error."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from qtop.text import timestamp

DECODE_ERRORS = msgspec.DecodeError, UnicodeError, RecursionError
_LARGEST = 2**53
_YEAR_10000 = 253_402_300_799
_HIGH, _LOW = r"\\ud[89ab][0-9a-f]{2}", r"\\ud[c-f][0-9a-f]{2}"


def document(data: bytes) -> Any:
    """The JSON in `data`, or None if there is none. Broken characters become U+FFFD."""
    for attempt in (bytes, _repaired):
        with suppress(*DECODE_ERRORS):
            return msgspec.json.decode(attempt(data))
    return None


def record_in(data: bytes) -> dict[str, Any]:
    """The JSON object in `data`. Empty if it holds anything else."""
    return record(document(data))


def _repaired(data: bytes) -> str:
    # JavaScript writes half a surrogate pair wherever a string was cut inside an emoji.
    halves = rf"(?i)(\\\\|{_HIGH}{_LOW})|{_HIGH}|{_LOW}"
    return re.sub(halves, lambda escape: escape[1] or "\ufffd", data.decode(errors="replace"))


def number(value: Any) -> float | None:
    """A number that is not negative, or text that spells one."""
    if value is None or isinstance(value, bool):
        return None
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return parsed if 0 <= parsed <= _LARGEST else None


def count(value: Any) -> int | None:
    parsed = number(value)
    return None if parsed is None else int(parsed)


def text(value: Any) -> str | None:
    """Text that is not empty, or a number as text."""
    if isinstance(value, str):
        return value or None
    return str(value) if type(value) in (int, float) else None


def record(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def moment(value: Any, per_second: int = 1) -> float | None:
    """Epoch seconds, from a time that counts in `per_second` parts of one."""
    parsed = number(value)
    return parsed / per_second if parsed and parsed / per_second < _YEAR_10000 else None


def iso_moment(value: Any) -> float | None:
    """Epoch seconds, from ISO 8601. A time without a zone is in UTC."""
    try:
        parsed = datetime.fromisoformat(value)
        epoch_s = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None
    return epoch_s if 0 <= epoch_s < _YEAR_10000 else None


def iso(epoch_s: float | None) -> str | None:
    return timestamp(epoch_s) if epoch_s is not None and 0 <= epoch_s < _YEAR_10000 else None


def since(epoch_s: float | None, now: float) -> float | None:
    """The age of something that has happened, even if its clock ran ahead of ours."""
    return None if epoch_s is None else round(now - epoch_s, 3) if now > epoch_s else 0.0
