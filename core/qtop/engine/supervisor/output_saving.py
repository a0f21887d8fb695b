"""Stores what running jobs have printed: for any host to read, and to survive the loss of this one."""

import time
from collections import deque

from qtop.engine.supervisor.attempt import Attempt
from qtop.engine.supervisor.duty import Duty
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores import Store

_EVERY_S = 0.4
_STEP_S = 0.01
_SHARE_OF_TIME = 0.2


class OutputSaving(Duty):
    def __init__(self, store: Store, pool: Pool) -> None:
        super().__init__()
        self._store, self._pool = store, pool
        self._unvisited: deque[tuple[WorkerProcess, Attempt]] = deque()

    def run(self, now: float) -> float:
        if not self._unvisited:
            self._unvisited += [(worker, each) for worker in self._pool.workers for each in worker.attempts]
        began, outputs, updates = time.monotonic(), [], []
        # In short steps, so that noisy jobs cannot take up the supervisor.
        while self._unvisited and time.monotonic() < began + _STEP_S:
            worker, attempt = self._unvisited.popleft()
            if (output := worker.live_output(attempt)) and (update := output.take_update()):
                outputs.append(output)
                updates.append(update)
        if updates:
            self._store.dispatch.save_updates(updates)
        for output in outputs:
            output.mark_saved()
        return (time.monotonic() - now) / _SHARE_OF_TIME if self._unvisited else _EVERY_S
