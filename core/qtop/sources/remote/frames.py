"""HTTP calls as numbered lines, so that many can share one ssh session and other output is skipped."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from qtop.sources.support.parsing import DECODE_ERRORS

T = TypeVar("T")

_MARK = b"qtop/1 "


class OpeningFrame(Struct):
    """The first line. The target travels here so that no shell ever sees it."""

    target: str | None


class RequestFrame(Struct):
    id: int
    method: str
    path: str
    body: bytes


class ResponseFrame(Struct):
    id: int
    status: int
    headers: dict[str, str]
    body: bytes


def encode_frame(message: Struct) -> bytes:
    return _MARK + msgspec.json.encode(message) + b"\n"


def decode_frame(line: bytes, shape: type[T]) -> T | None:
    """None for any other line. A login script's output may come before the mark, on the same line."""
    try:
        return msgspec.json.decode(line.partition(_MARK)[2], type=shape)
    except DECODE_ERRORS:
        return None
