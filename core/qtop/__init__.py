"""qtop's library: a durable queue engine, and monitors for it and for other queue systems."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qtop.engine.api import Engine, Task
    from qtop.engine.current import CurrentJob, Fail, Retry, current_job
    from qtop.errors import BadInput, NotFound, QtopError, TimedOut
    from qtop.model import Job

__all__ = [
    "BadInput",
    "CurrentJob",
    "Engine",
    "Fail",
    "Job",
    "NotFound",
    "QtopError",
    "Retry",
    "Task",
    "TimedOut",
    "current_job",
]

_HOMES = {
    **dict.fromkeys(("Engine", "Task"), "qtop.engine.api"),
    **dict.fromkeys(("CurrentJob", "Fail", "Retry", "current_job"), "qtop.engine.current"),
    **dict.fromkeys(("BadInput", "NotFound", "QtopError", "TimedOut"), "qtop.errors"),
    "Job": "qtop.model",
}


def __getattr__(name: str) -> object:
    # Lazy, so that a command pays only for the modules it uses.
    if name not in _HOMES:
        raise AttributeError(f"module 'qtop' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))
