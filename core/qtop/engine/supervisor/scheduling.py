"""Duties for schedules, and for jobs that expire."""

import os
from collections.abc import Callable

from qtop.engine.lock_keys import cron_lock_key
from qtop.engine.supervisor.duty import NEVER, Duty
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.pool import Pool
from qtop.stores import Store
from qtop.stores.records import Schedule, TaskSpec
from qtop.stores.write.declarations import Declarer

_BETWEEN_STEPS_S = 0.002


def schedules_of(tasks: list[TaskSpec]) -> list[Schedule]:
    if not (timed := [spec for spec in tasks if spec.options.cron]):
        return []
    from qtop.cron import host_timezone

    return [
        Schedule(spec.options, spec.options.timezone or host_timezone(), cron_lock_key(spec))
        for spec in timed
    ]


class Scheduling(Duty):
    """Brings the store's schedules in line with the settings. The store itself adds each next run."""

    def __init__(
        self,
        store: Store,
        pool: Pool,
        options: SupervisorOptions,
        supervisor_id: str,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__()
        self._store, self._pool, self._options, self._id = store, pool, options, supervisor_id
        self._on_change = on_change
        self._applied: list[object] = []

    def run(self, now: float) -> float:
        # A worker that was started on demand has the settings of whoever asked for it.
        if not self._pool.loaded or self._options.is_on_demand:
            return NEVER
        declarations = self._store.declarations
        if (fingerprint := declarations.fingerprint()) != self._applied:
            declarations.apply(self._declarer())
            self._applied = fingerprint
            self._on_change()
        if declarations.repair():
            self._on_change()
        return self._pool.settings.heartbeat

    def _declarer(self) -> Declarer:
        # Commands belong to their host. An app is the same wherever it runs, as in a new container.
        name, app = self._options.name, self._pool.settings.app
        return Declarer(
            self._id,
            {spec.options.task for spec in self._pool.tasks},
            {"command": f"{os.uname().nodename}:{name}", "python": f"{app}:{name}"},
        )


class Expiring(Duty):
    least_gap_s = 1

    def __init__(self, store: Store, pool: Pool, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._store, self._pool, self._on_change = store, pool, on_change

    def run(self, now: float) -> float:
        if self._store.expiry.cancel_expired():
            self._on_change()
            return _BETWEEN_STEPS_S
        return self._pool.settings.heartbeat
