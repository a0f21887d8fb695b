"""One poll's snapshot and permissions. It imports no Textual, so the first poll can run while that loads."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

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
    checks: dict[str, Callable[[], object]] = {name: partial(monitor.permitted, name) for name in ACTIONS}
    checks |= {"enqueue": monitor.require_enqueue, "ack": monitor.require_acknowledge}
    refusals = {}
    for name, check in checks.items():
        try:
            check()
        except QtopError as error:
            refusals[name] = str(error)
    return PollResult(snapshot, monitor.capabilities().abilities, refusals, time.monotonic())
