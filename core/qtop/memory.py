"""What all of this user's qtops know of one target, and its system forgets."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

import msgspec

from qtop.errors import QtopError

Value = TypeVar("Value")


class Keeper(Protocol):
    def saved(self, name: str) -> bytes | None: ...

    def save(self, name: str, value: bytes) -> None: ...


class Memory:
    """It must be given no secret. Where its keeper is missing or fails, it lasts as long as this process."""

    def __init__(self, keeper: Callable[[], Keeper | None] = lambda: None) -> None:
        self._keeper = keeper
        self._values: dict[str, bytes] = {}
        self._unsaved: set[str] = set()

    def read(self, name: str, kind: type[Value]) -> Value:
        """An empty one, if none is known."""
        with suppress(QtopError):
            if name not in self._unsaved and (keeper := self._keeper()) and (saved := keeper.saved(name)):
                self._values[name] = saved
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._values.setdefault(name, _encoded(kind())), type=kind)
        return kind()

    def write(self, name: str, value: object) -> None:
        """After `read`. It costs no I/O unless the value has changed."""
        with suppress(QtopError, UnicodeError):
            if (encoded := _encoded(value)) != self._values.get(name):
                self._values[name] = encoded
                self._unsaved.add(name)
            if name in self._unsaved and (keeper := self._keeper()):
                keeper.save(name, encoded)
                self._unsaved.discard(name)


def _encoded(value: object) -> bytes:
    return msgspec.json.encode(value, order="deterministic")
