"""One poll's snapshot and permissions. It imports no Textual, so the first poll can run while that loads."""

import time
from concurrent.futures import Future

from msgspec import Struct

from qtop.actions import ACTIONS
from qtop.errors import QtopError
from qtop.model import Ability, JudgedSnapshot
from qtop.monitor import Monitor
from qtop_tui.console import background


class PollResult(Struct):
    snapshot: JudgedSnapshot
    abilities: frozenset[Ability]
    refusals: dict[str, str]  # For each action that cannot be taken, the reason.
    taken_at: float


PendingPoll = Future[PollResult | QtopError]


def start_poll(monitor: Monitor) -> PendingPoll:
    return background.start(lambda: _poll(monitor))


def _poll(monitor: Monitor) -> PollResult:
    snapshot = monitor.poll()
    refusals = {}
    for name in ACTIONS:
        try:
            monitor.permitted(name)
        except QtopError as error:
            refusals[name] = str(error)
    try:
        monitor.require_enqueue()
    except QtopError as error:
        refusals["enqueue"] = str(error)
    return PollResult(snapshot, monitor.capabilities().abilities, refusals, time.monotonic())
