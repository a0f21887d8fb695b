"""qtop's library: a durable queue engine, and monitors for it and for other queue systems."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qtop.engine.api import Engine, Task
    from qtop.errors import QtopError

__all__ = ["Engine", "QtopError", "Task"]

_HOMES = {"Engine": "qtop.engine.api", "Task": "qtop.engine.api", "QtopError": "qtop.errors"}


def __getattr__(name: str) -> object:
    # Lazy, so that a command pays only for the modules it uses.
    if name not in _HOMES:
        raise AttributeError(f"module 'qtop' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
