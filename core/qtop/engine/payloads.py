"""A job's arguments as stored: JSON that decodes to just what was given."""

import math
from typing import Any

import msgspec

from qtop.errors import BadInput, TooLarge

LARGEST_PAYLOAD = 4 * 1024 * 1024

_as_given = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def encode(task: str, args: list[Any], kwargs: dict[str, Any] | None = None, *, sort: bool = False) -> str:
    """With `sort`, equal arguments give equal text, whatever the order of their keys."""
    value = {"args": args, "kwargs": kwargs} if kwargs else args
    try:
        data = _as_given(value)
        if len(data) > LARGEST_PAYLOAD:
            raise TooLarge(
                f"The arguments of '{task}' take {len(data):,} bytes; the limit is 4 MiB. "
                "Pass a path or an id in place of the data."
            )
        # The encoder would quietly turn a date into text, a set into a list and NaN into null.
        if _decode(data) != value:
            _require_json(value)
        return (msgspec.json.encode(value, order="sorted") if sort else data).decode()
    except (TypeError, RecursionError, UnicodeError, msgspec.MsgspecError) as error:
        raise BadInput(f"The arguments of '{task}' are not JSON: {error}.") from None


def encode_many(task: str, calls: list[list[Any]], *, sort: bool) -> list[str]:
    try:
        if not sort:
            data = [_as_given(call) for call in calls]
            fits = max(map(len, data), default=0) <= LARGEST_PAYLOAD
            if fits and _decode(b"[%b]" % b",".join(data)) == calls:
                return [each.decode() for each in data]
    except (TypeError, RecursionError, UnicodeError, msgspec.MsgspecError):
        pass  # One by one, the fault gets its name.
    return [encode(task, call, sort=sort) for call in calls]


def _require_json(value: object) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the keys of a dict must be text, not {type(key).__name__}")
            _require_json(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _require_json(item)
    elif isinstance(value, float) and not math.isfinite(value):
        raise TypeError(f"{value} is not a JSON number")
    elif not isinstance(value, str | int | float | None):
        raise TypeError(f"a {type(value).__name__} would not arrive as it was sent")
