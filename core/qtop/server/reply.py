"""The body of a reply, compressed at most once however many clients get it."""

import gzip
from functools import cached_property
from typing import Self

import msgspec

from qtop.sources.remote.protocol import ErrorBody


class Reply:
    def __init__(self, body: bytes, media_type: str | None = None, status: int = 200) -> None:
        self.body = body
        self.media_type = media_type
        self.status = status

    @classmethod
    def json(cls, value: object, status: int = 200) -> Self:
        return cls(msgspec.json.encode(value), "application/json", status)

    @classmethod
    def error(cls, message: str, status: int) -> Self:
        return cls.json(ErrorBody(error=message.encode(errors="replace").decode()), status)

    @cached_property
    def compressed(self) -> bytes:
        return gzip.compress(self.body, compresslevel=3)
