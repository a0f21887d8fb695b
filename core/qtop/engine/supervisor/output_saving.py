"""Stores what running jobs have printed: for any host to read, and to survive the loss of this one."""

import time
from collections import deque
from functools import partial

from qtop.engine.supervisor.duty import Duty
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores import Store

_EVERY_S = 0.4
_SHARE_OF_TIME = 0.1


class OutputSaving(Duty):
    def __init__(self, store: Store, pool: Pool) -> None:
        super().__init__()
        self._store, self._pool = store, pool
        self._unvisited: deque[WorkerProcess] = deque()

    def run(self, now: float) -> float:
        self._unvisited = self._unvisited or deque(self._pool.workers)
        while self._unvisited:
            # One worker at a time, so that noisy jobs cannot take up the supervisor.
            if self._save(self._unvisited.popleft()) and self._unvisited:
                return (time.monotonic() - now) / _SHARE_OF_TIME
        return _EVERY_S

    def _save(self, worker: WorkerProcess) -> bool:
        has_saved = False
        for job in worker.running_jobs:
            if worker.assignment and (output := worker.live_output(job)):
                token = worker.assignment.claim.token
                has_saved |= output.save_new(partial(self._store.dispatch.save_output, job.id, token))
        return has_saved
