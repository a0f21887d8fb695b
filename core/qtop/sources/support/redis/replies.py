"""Reads Redis's raw replies."""

from collections.abc import Sequence
from typing import Any


def pairs(reply: Sequence[Any] | None) -> list[tuple[Any, Any]]:
    """Members with their scores, or fields with their values."""
    return list(zip(reply[::2], reply[1::2], strict=True)) if reply else []


def server_time(reply: list[str]) -> float:
    """Epoch seconds, from the reply to TIME."""
    return int(reply[0]) + int(reply[1]) / 1e6
