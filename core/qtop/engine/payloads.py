"""A job's arguments as stored: JSON that decodes to just what was given."""

import marshal
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import msgspec

from qtop.errors import BadInput, TooLarge

LARGEST_PAYLOAD = 4 * 1024 * 1024
DEEPEST_PAYLOAD = 100

_SURELY_SMALL = LARGEST_PAYLOAD // 4  # In characters.
_NOT_JSON = (TypeError, ValueError, RecursionError, msgspec.MsgspecError)

_SCALARS = frozenset((str, int, float, bool))
_as_given = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def encode(task: str, args: list[Any], kwargs: dict[str, Any] | None = None, *, sort: bool = False) -> str:
    """With `sort`, equal arguments give equal text, whatever the order of their keys."""
    if not kwargs and are_scalars(args) and (text := encode_scalars(args)):
        return text
    try:
        return _encoded({"args": args, "kwargs": kwargs} if kwargs else args, sort=sort)
    except TooLarge as error:
        raise TooLarge(f"The arguments of '{task}' are {error}") from None
    except _NOT_JSON as error:
        raise BadInput(f"The arguments of '{task}' are not JSON: {error}.") from None


def are_scalars(args: Sequence[Any]) -> bool:
    return _SCALARS.issuperset(map(type, args))


def encode_scalars(args: Sequence[Any]) -> str | None:
    """The usual call, quickly. None if it needs the checks of `encode`."""
    try:
        text = _as_given(args).decode()
    except _NOT_JSON:
        return None
    return text if len(text) < _SURELY_SMALL and "null" not in text else None  # NaN becomes null.


def encode_many(task: str, calls: list[list[Any]]) -> list[str]:
    try:
        data = [_as_given(call) for call in calls]
        if max(map(len, data), default=0) > 2 * DEEPEST_PAYLOAD:
            for call, each in zip(calls, data, strict=True):
                _check_limits(call, each)
        if _arrives_as_sent(calls, b"[%b]" % b",".join(data)):
            return [each.decode() for each in data]
    except _NOT_JSON:
        pass  # One by one, the fault gets its name.
    return [encode(task, call) for call in calls]


def encode_result(task: str, value: Any) -> str:
    """By the same rules and limits."""
    try:
        return _encoded([value], sort=False)[1:-1]
    except TooLarge as error:
        raise TooLarge(f"The result of '{task}' is {error}") from None
    except _NOT_JSON as error:
        raise BadInput(f"The result of '{task}' is not JSON: {error}.") from None


def _encoded(value: Any, *, sort: bool) -> str:
    try:
        data = _as_given(value)
    except TypeError:
        _require_json(value)  # For its message.
        raise
    if len(data) > 2 * DEEPEST_PAYLOAD:
        _check_limits(value, data)
    if not _arrives_as_sent(value, data):
        _require_json(value)
    return (msgspec.json.encode(value, order="sorted") if sort else data).decode()


def is_json(value: object) -> bool:
    try:
        _require_json(value)
    except _NOT_JSON:
        return False
    return True


def _arrives_as_sent(value: Any, data: bytes) -> bool:
    """A quick test. What fails it may still be JSON, as a tuple is."""
    try:
        # It refuses subclasses, such as an enum's members, which equal their plain values.
        marshal.dumps(value)
    except ValueError:
        return False
    # The encoder would quietly turn a date into text, a set into a list and NaN into null.
    return bool(_decode(data) == value)


def _check_limits(value: Any, data: bytes) -> None:
    if len(data) > LARGEST_PAYLOAD:
        raise TooLarge(
            f"{len(data):,} bytes long; the limit is 4 MiB. Pass a path or an id in place of the data."
        )
    level = [value] if data.count(b"[") + data.count(b"{") > DEEPEST_PAYLOAD else []
    for _ in range(DEEPEST_PAYLOAD):
        if not level:
            return
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in items if isinstance(item, list | tuple | dict)]
    raise TooLarge(f"nested {DEEPEST_PAYLOAD} levels deep, or more.")


def _require_json(value: object) -> None:
    if type(value) is dict:
        for key, item in value.items():
            if type(key) is not str:
                raise TypeError(f"the keys of a dict must be text, not {type(key).__name__}")
            _require_json(item)
    elif type(value) is list or type(value) is tuple:
        for item in value:
            _require_json(item)
    elif type(value) is float and not math.isfinite(value):
        raise TypeError(f"{value} is not a JSON number")
    elif value is not None and type(value) not in _SCALARS:
        remedy = "pass its .value" if isinstance(value, Enum) else "pass plain JSON"
        raise TypeError(
            f"a {type(value).__name__} would not arrive as it was sent; "
            f"{remedy}, or annotate it with one type that qtop can convert"
        )
