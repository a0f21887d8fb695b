"""Duties that find reasons to change the pool."""

from collections.abc import Callable

from msgspec.structs import replace

from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import NEVER, Duty
from qtop.engine.supervisor.pool import Pool
from qtop.stores import Store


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


class ApartCheck(Duty):
    """Where workers run many jobs at once, keeps another ready if some job needs one to itself."""

    least_gap_s = 0.25

    def __init__(self, store: Store, pool: Pool, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._store, self._pool, self._dispatcher = store, pool, dispatcher

    def run(self, now: float) -> float:
        pool = self._pool
        if pool.settings.concurrency == 1:
            return NEVER
        if loaded := next((worker for worker in pool.workers if worker.loaded), None):
            request = replace(self._dispatcher.request_for_any_job(loaded), runs_apart=True)
            has_commands = any(request.accepts(spec.options) for spec in pool.tasks)
            pool.want_worker_apart(has_commands or self._store.dispatch.has_work(request))
        return pool.settings.heartbeat


class ReleaseCheck(Duty):
    def __init__(self, pool: Pool, on_new_release: Callable[[], None]) -> None:
        super().__init__()
        self._pool, self._on_new_release = pool, on_new_release

    def run(self, now: float) -> float:
        if self._pool.follow_release():
            self._on_new_release()
        return self._pool.settings.heartbeat
