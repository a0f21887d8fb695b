"""Beats for a supervisor and its workers."""

import os
import time

from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import Duty
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.scheduling import schedules_of
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores import Store
from qtop.stores.records import SupervisorRegistration, WorkerRegistration


class Heartbeats(Duty):
    def __init__(
        self, store: Store, pool: Pool, dispatcher: Dispatcher, options: SupervisorOptions, supervisor_id: str
    ) -> None:
        super().__init__()
        self._store, self._pool, self._dispatcher = store, pool, dispatcher
        self._options, self._id, self._hostname = options, supervisor_id, os.uname().nodename
        self._departed: list[str] = []
        self._published: SupervisorRegistration | None = None
        self._last_beat = self._last_stall_ended = time.monotonic()

    @property
    def has_departures(self) -> bool:
        return bool(self._departed)

    @property
    def beating_for_s(self) -> float:
        """For how long this supervisor has beaten without a stall of its own, or of the store."""
        return 0 if self._has_stalled() else self._last_beat - self._last_stall_ended

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._last_beat

    def on_workers_changed(self, departed: list[str]) -> None:
        self._departed += departed
        self.request()

    def run(self, now: float) -> float:
        pool = self._pool
        if self._departed:
            self._dispatcher.record_reports()  # A worker's row goes only once it holds no job.
        if (registration := self._registration()) != self._published and pool.tasks:
            self._store.workers.publish(registration)
            self._published = registration
        # A replacement shows while it loads, so that recycling leaves no gap; but not after a failed load.
        shows_loading = bool(pool.tasks) and not pool.load_fault
        beating = [each for each in pool.workers if _is_responsive(each) and (each.loaded or shows_loading)]
        has_row = self._store.workers.beat(
            [self._worker_registration(each) for each in beating], self._departed, self._id
        )
        self._departed = []
        if self._has_stalled():
            self._last_stall_ended = time.monotonic()
        self._last_beat = time.monotonic()
        if self._published and not has_row:
            self._published = None
            return 0
        return pool.settings.heartbeat

    def _has_stalled(self) -> bool:
        settings = self._pool.settings
        usual_gap_s = min(2 * settings.heartbeat, (settings.heartbeat + settings.orphan_after) / 2)
        return self.silent_s > usual_gap_s

    def _registration(self) -> SupervisorRegistration:
        settings = self._pool.settings
        return SupervisorRegistration(
            id=self._id,
            name=self._options.name,
            hostname=self._hostname,
            max_workers=None if self._options.is_on_demand else settings.workers + self._pool.extra_workers,
            concurrency=settings.concurrency,
            lifetime=settings.lifetime,
            orphan_after=settings.orphan_after,
            tasks=self._pool.tasks,
            schedules=[] if self._options.is_on_demand else schedules_of(self._pool.tasks),
            load_fault=self._pool.start_fault,
        )

    def _worker_registration(self, worker: WorkerProcess) -> WorkerRegistration:
        settings = self._pool.settings
        return WorkerRegistration(
            id=worker.id,
            name=worker.name,
            queues=settings.queues or sorted(self._pool.queues),
            hostname=self._hostname,
            pid=worker.pid,
            concurrency=max(1, room := self._pool.room_of(worker)),
            takes_work=worker.takes_work and room > 0,
            supervisor=self._id,
            heartbeat=settings.heartbeat,
            stale_after=settings.stale_after,
            orphan_after=settings.orphan_after,
        )


def _is_responsive(worker: WorkerProcess) -> bool:
    """One that is being ended is beaten for, so that its job stays its own until its processes are gone."""
    return not worker.frozen_at or worker.is_leaving
