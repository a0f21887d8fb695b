"""HTTP calls as numbered lines, so that many can share one ssh session and a login's chatter is skipped."""

from typing import TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")

_MARK = b"qtop/1 "


class Opening(Struct):
    """The first line. The target travels here so that no shell ever sees it."""

    target: str | None


class Question(Struct):
    id: int
    method: str
    path: str
    body: bytes


class Answer(Struct):
    id: int
    status: int
    headers: dict[str, str]
    body: bytes


def framed(message: Struct) -> bytes:
    return _MARK + msgspec.json.encode(message) + b"\n"


def unframed(line: bytes, shape: type[T]) -> T | None:
    """None for any other line. Chatter with no line break of its own may come before the mark."""
    try:
        return msgspec.json.decode(line.partition(_MARK)[2], type=shape)
    except (msgspec.DecodeError, UnicodeError):
        return None
