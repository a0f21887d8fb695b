"""One poll, with all else that the UI would otherwise have to ask the monitor for."""

import time
from concurrent.futures import Future

from msgspec import Struct

from qtop.actions import ACTIONS
from qtop.errors import QtopError
from qtop.model import Ability, JudgedSnapshot
from qtop.monitor import Monitor
from qtop_tui.console import background


class Reading(Struct):
    snapshot: JudgedSnapshot
    abilities: frozenset[Ability]
    refusals: dict[str, str]  # For each action that cannot be taken, the reason.
    taken_at: float


PendingReading = Future[Reading | QtopError]


def start_reading(monitor: Monitor) -> PendingReading:
    return background.start(lambda: _read(monitor))


def _read(monitor: Monitor) -> Reading:
    snapshot = monitor.poll()
    refusals = {}
    for name in ACTIONS:
        try:
            monitor.permitted(name)
        except QtopError as error:
            refusals[name] = str(error)
    return Reading(snapshot, monitor.capabilities().abilities, refusals, time.monotonic())
