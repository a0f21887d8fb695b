"""Duties that find reasons to change the pool: workers started on demand, and a new release."""

from collections.abc import Callable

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


class ReleaseCheck(Duty):
    def __init__(self, pool: Pool, on_new_release: Callable[[], None]) -> None:
        super().__init__()
        self._pool, self._on_new_release = pool, on_new_release

    def run(self, now: float) -> float:
        if self._pool.follow_release():
            self._on_new_release()
        return self._pool.settings.heartbeat
