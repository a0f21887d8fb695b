"""The alert of a target that cannot be polled. Its acknowledgement is kept in this user's state folder."""

import os
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from qtop.config import writable_state_folder
from qtop.errors import QtopError
from qtop.model import UNREACHABLE, Alert
from qtop.targets import Target


def unreachable_alert(target: Target, fault: QtopError) -> Alert:
    alert = Alert(UNREACHABLE, "critical", None, str(fault))
    with suppress(OSError, QtopError, ValueError):
        until, _, actor = _file_of(target).read_text().partition(" ")
        if float(until) > time.time():
            alert.acknowledged_by = actor
    return alert


def acknowledge_unreachable(target: Target, for_s: float, actor: str) -> None:
    """It may be given ahead of the outage, so it lasts its whole time."""
    _file_of(target).write_text(f"{time.time() + for_s} {actor}")


def _file_of(target: Target) -> Path:
    name = blake2b(os.fsencode(target.origin.place), digest_size=12).hexdigest()
    return writable_state_folder() / f"unreachable-{name}"
