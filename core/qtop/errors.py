"""Every error that qtop expects. Each message names the cause and, where there is one, the remedy."""

import sys
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

T = TypeVar("T")


class QtopError(Exception):
    """The root of qtop's errors."""


class BadInput(QtopError, ValueError):
    """A value, target or setting that cannot be used as given."""


class TooLarge(BadInput):
    """Input past a stated limit."""


class SeveralSystems(BadInput):
    """A target that names only a place holds more than one queue system."""

    def __init__(self, message: str, addresses: Iterable[str]) -> None:
        super().__init__(message)
        self.addresses = list(addresses)  # A target for each. They may hold a password.


class NotFound(QtopError):
    """The job, worker, queue or task does not exist."""


class Refused(QtopError):
    """Read-only mode, a credential or a permission forbids it."""


class Unsupported(QtopError):
    """This source cannot show or do that."""


class Unavailable(QtopError):
    """The target cannot be reached, read or written right now."""


class TimedOut(QtopError, TimeoutError):
    """The job has not ended in the time given. It goes on."""


def missing_extra(extra: str, needed_for: str) -> Unsupported:
    remedy = f"In qtop's clone: {sys.executable} -m pip install '.[{extra}]'"
    return Unsupported(f"{needed_for} needs the '{extra}' extra. {remedy}")


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known spelling, with a leading space; empty if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(typed[:200].lower(), list(known), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require_names(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise NotFound(f"There is no {kind} '{name[:200]}'.{suggestion(name, known)}")


def outcome_of(call: Callable[[], T]) -> T | QtopError:
    """Its result or its fault, whatever that is. Only the finding of several systems is raised."""
    try:
        return call()
    except SeveralSystems:
        raise
    except QtopError as fault:
        return fault
    except Exception as error:
        return Unsupported(f"qtop failed: {type(error).__name__}")
