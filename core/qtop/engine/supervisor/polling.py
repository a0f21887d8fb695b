"""Duties that notice new work: changes by other processes, and jobs that have fallen due."""

import time
from collections.abc import Callable

from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import BUSY_CHECK_S, NEVER, Duty
from qtop.engine.supervisor.pool import Pool
from qtop.stores import Store
from qtop.stores.database import Listener

_IDLE_CHECK_S = 0.1
_SHARE_OF_TIME = 0.05
_LONGEST_GAP_S = 0.5


class ChangeCheck(Duty):
    """Asks whether another process has changed the store."""

    def __init__(self, listener: Listener, pool: Pool, on_changes: Callable[[], None]) -> None:
        super().__init__()
        self._listener, self._pool, self._on_changes = listener, pool, on_changes

    def run(self, now: float) -> float:
        if self._listener.has_changes():
            self._on_changes()
        return BUSY_CHECK_S if self._pool.is_busy else _IDLE_CHECK_S


class Promotion(Duty):
    """Makes scheduled and failed jobs pending when they are due."""

    least_gap_s = BUSY_CHECK_S

    def __init__(self, store: Store, pool: Pool, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._store, self._pool, self._dispatcher = store, pool, dispatcher

    def run(self, now: float) -> float:
        began = time.monotonic()
        wait_s = self._store.dispatch.promote_due()
        if wait_s != 0:  # With thousands of schedules, to look at every change would take much of the time.
            self.least_gap_s = min(
                _LONGEST_GAP_S, max(BUSY_CHECK_S, (time.monotonic() - began) / _SHARE_OF_TIME)
            )
        if wait_s == 0:
            self._dispatcher.request()
        # At least once a heartbeat, since the wall clock may step.
        return min(NEVER if wait_s is None else wait_s, self._pool.settings.heartbeat)


class Unblocking(Duty):
    """Finds jobs that wait for a lock that is free. A lock's release does that too, but for rare cases."""

    least_gap_s = 1

    def __init__(self, store: Store, pool: Pool, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._store, self._pool, self._dispatcher = store, pool, dispatcher

    def run(self, now: float) -> float:
        if self._store.blocking.unblock_forgotten():
            self._dispatcher.request()
        return self._pool.settings.heartbeat
