"""The supervisor's smaller duties."""

import time
from collections import deque
from collections.abc import Callable

from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import NEVER, Duty
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores import Store
from qtop.stores.database import Listener

BUSY_CHECK_S = 0.04
_IDLE_CHECK_S = 0.1
_SAVE_OUTPUT_EVERY_S = 1
_TIMES_ITS_COST = 10


class NewsCheck(Duty):
    """Asks whether another process has changed the store."""

    def __init__(self, listener: Listener, pool: Pool, on_news: Callable[[], None]) -> None:
        super().__init__()
        self._listener, self._pool, self._on_news = listener, pool, on_news

    def run(self, now: float) -> float:
        if self._listener.has_news():
            self._on_news()
        return BUSY_CHECK_S if self._pool.is_busy else _IDLE_CHECK_S


class Promotion(Duty):
    """Makes scheduled and failed jobs pending when they are due."""

    least_gap_s = BUSY_CHECK_S

    def __init__(self, store: Store, pool: Pool, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._store, self._pool, self._dispatcher = store, pool, dispatcher

    def run(self, now: float) -> float:
        wait_s = self._store.dispatch.promote_due()
        if wait_s == 0:
            self._dispatcher.request()
        # At least once a heartbeat, since the wall clock may step.
        return min(NEVER if wait_s is None else wait_s, self._pool.settings.heartbeat)


class OutputSaving(Duty):
    """Stores what running jobs have printed, so that it survives even the loss of this host."""

    def __init__(self, store: Store, pool: Pool) -> None:
        super().__init__()
        self._store, self._pool = store, pool
        self._unvisited: deque[WorkerProcess] = deque()

    def run(self, now: float) -> float:
        self._unvisited = self._unvisited or deque(self._pool.workers)
        while self._unvisited:
            worker = self._unvisited.popleft()
            if worker.assignment and (job := worker.running_job) and (output := worker.take_new_output()):
                self._store.dispatch.save_output(job.id, worker.assignment.claim.token, output)
                if self._unvisited:  # One at a time, so that noisy jobs take only a share of the supervisor.
                    return _TIMES_ITS_COST * (time.monotonic() - now)
        return _SAVE_OUTPUT_EVERY_S


class WorkerCount(Duty):
    """Watches the workers that were started on demand, which count within the supervisors' maximum."""

    def __init__(self, store: Store, pool: Pool, *, is_on_demand: bool) -> None:
        super().__init__()
        self.on_demand_workers: int | None = None  # Until it has looked.
        self.is_over_maximum = False
        self._store, self._pool, self._is_on_demand = store, pool, is_on_demand

    def run(self, now: float) -> float:
        capacity = self._store.snapshots.capacity()
        self.on_demand_workers = capacity.on_demand_workers
        self.is_over_maximum = capacity.supervised_workers > (capacity.max_workers or NEVER)
        return (
            min(1, self._pool.settings.heartbeat) if self._is_on_demand or self.on_demand_workers else NEVER
        )


class DeployCheck(Duty):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def run(self, now: float) -> float:
        self._pool.follow_deploy()
        return self._pool.settings.heartbeat
