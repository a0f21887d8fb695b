"""Counts that mean reading jobs one by one, so that they are taken from a sample, and seldom."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_ALWAYS_READ = 200
_READ_PER_S = 500
_LONGEST_KEPT_S = 30
_UNCHANGED_KEPT_S = 300


def scaled(counts: Mapping[Key, int], scale: float) -> dict[Key, int]:
    """Rounding the running total keeps the sum exact."""
    shares, counted = {}, 0
    for key, count in counts.items():
        shares[key] = round((counted + count) * scale) - round(counted * scale)
        counted += count
    return shares


class SampleCache(Generic[Value]):
    """Keeps what was read of each collection, for longer the larger it was."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[float, int, Any, Value]] = {}

    def get(self, key: Hashable, size: int, read: Callable[[], Value], version: object = None) -> Value:
        """While its `version` stays the same, a large collection is taken to be unchanged."""
        now = time.monotonic()
        if size > _ALWAYS_READ and (kept := self._kept.get(key)):
            read_at, read_size, read_version, value = kept
            is_unchanged = version is not None and (size, version) == (read_size, read_version)
            kept_s = _UNCHANGED_KEPT_S if is_unchanged else min(_LONGEST_KEPT_S, read_size / _READ_PER_S)
            if now - read_at < kept_s and size <= 2 * read_size:
                return value
        value = read()
        self._kept[key] = now, size, version, value
        return value

    def forget(self) -> None:
        self._kept.clear()
