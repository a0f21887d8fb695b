"""The supervisor's loop: wait for an event, see to the workers, and run the duties that are due."""

import time
from contextlib import suppress

from qtop.engine.supervisor.backoff import Backoff
from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import BUSY_CHECK_S, Duty
from qtop.engine.supervisor.fencing import Fencing
from qtop.engine.supervisor.heartbeats import Heartbeats
from qtop.engine.supervisor.locks import LockFolder
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.maintenance import CounterCheck, Maintenance
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.orphans import OrphanRescue
from qtop.engine.supervisor.output_saving import OutputSaving
from qtop.engine.supervisor.polling import ChangeCheck, Promotion, Unblocking
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.pool_checks import ApartCheck, WorkerCount
from qtop.engine.supervisor.reconciler import Reconciler
from qtop.engine.supervisor.recording import Sampling, TimingSaving
from qtop.engine.supervisor.scheduling import Expiring, Scheduling
from qtop.engine.supervisor.signals import Signals
from qtop.errors import QtopError
from qtop.stores import Store
from qtop.stores.records import LogEntry

_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 2
_LONGEST_WAIT_S = 0.1


class Loop:
    def __init__(
        self, store: Store, pool: Pool, locks: LockFolder, options: SupervisorOptions, supervisor_id: str
    ) -> None:
        self.store_fault: str | None = None
        self._has_logged_fault = False
        self._store, self._pool = store, pool
        self._retries = Backoff(_FIRST_RETRY_S, min(_LONGEST_RETRY_S, pool.settings.heartbeat))
        self._listener = store.database.listen()
        due_by = store.dispatch.now() if options.until == "caught_up" else None
        self._changes = ChangeCheck(self._listener, pool, self._on_changes)
        self._dispatcher = dispatcher = Dispatcher(store, pool, due_by, lambda: self._promotion.request())
        self._heartbeats = Heartbeats(store, pool, dispatcher, options, supervisor_id)
        self._fencing = Fencing(store.database, pool, self._heartbeats)
        self._reconciler = Reconciler(store, pool, dispatcher)
        self._promotion: Promotion = Promotion(store, pool, dispatcher)
        self._scheduling = Scheduling(store, pool, options, supervisor_id, self._promotion.request)
        self._expiring = Expiring(store, pool, self._promotion.request)
        self._unblocking = Unblocking(store, pool, dispatcher)
        self._apart_check = ApartCheck(store, pool, dispatcher)
        self._orphans = OrphanRescue(
            store, pool, dispatcher, self._heartbeats, locks, supervisor_id=supervisor_id, name=options.name
        )
        self._maintenance = Maintenance(store, pool)
        self._timings = TimingSaving(store)
        self.worker_count = WorkerCount(store, pool, is_on_demand=options.is_on_demand)
        # In the order in which they run. A worker must be in the store before it can claim.
        self._duties: list[Duty] = [
            self._changes,
            self._heartbeats,
            self._fencing,
            dispatcher,
            self._reconciler,
            self._scheduling,
            self._promotion,
            self._expiring,
            self._unblocking,
            self._apart_check,
            self._orphans,
            self.worker_count,
            OutputSaving(store, pool),
            self._timings,
            Sampling(store, pool, supervisor_id),
            self._maintenance,
            CounterCheck(store, pool, options.name),
        ]

    @property
    def has_unrecorded_results(self) -> bool:
        return self._dispatcher.has_results

    @property
    def is_all_recorded(self) -> bool:
        """Whether every worker is without a job, and the store knows it."""
        return not (self._pool.is_busy or self._dispatcher.has_reports or self._heartbeats.has_departures)

    def wait(self, signals: Signals) -> None:
        # A wake-up matters only to an idle worker. Under load, each would cost a turn.
        wakeup = self._listener.fileno() if not self.store_fault and self._pool.idle_workers() else None
        due_at = self._retries.until if self.store_fault else min([duty.due_at for duty in self._duties])
        descriptors = [signals.descriptor] if wakeup is None else [signals.descriptor, wakeup]
        ready = self._pool.wait(min(due_at, time.monotonic() + _LONGEST_WAIT_S), descriptors)
        if wakeup in ready:
            self._changes.request()
        if signals.descriptor in ready:
            signals.drain()
            self._pool.reap()

    def step(self) -> None:
        now = time.monotonic()
        self._pool.step(now)
        self._pass_on_pool_events()
        if self._fencing.is_under_way:
            self._retries.start(now)
        if now < self._retries.until:
            return
        try:
            for duty in self._duties:
                duty.run_if_due(now)
        except QtopError as error:
            self._on_store_fault(error)
            return
        if self.store_fault:
            self.store_fault = None
            self._retries.reset()
        if self._has_logged_fault and not any(duty.is_failing for duty in self._duties):
            log.warning("The store is working again.")
            self._has_logged_fault = False
        if self._pool.is_busy:
            self._changes.request(within_s=BUSY_CHECK_S)  # So that a cancel is soon noticed.

    def add_to_log(self, entry: LogEntry) -> None:
        self._dispatcher.add([], [entry])

    def has_nothing_left(self) -> bool:
        """Whether nothing is running, due, or about to be taken back from a lost worker."""
        loaded = next((worker for worker in self._pool.workers if worker.loaded), None)
        if (
            not loaded
            or not self.is_all_recorded
            or self.store_fault
            or self._dispatcher.due_at <= time.monotonic()
        ):
            return False
        if self._orphans.sees_orphans or self._maintenance.is_under_way:
            return False
        self._expiring.request()  # A job that no claim takes may have expired.
        try:
            return not self._store.dispatch.has_work(self._dispatcher.request_for_any_job(loaded))
        except QtopError as error:
            self._on_store_fault(error)
            return False

    def close(self) -> None:
        self._listener.close()
        with suppress(QtopError):
            if not self.store_fault:
                self._timings.run(time.monotonic())

    def _pass_on_pool_events(self) -> None:
        events = self._pool.take_events()
        self._dispatcher.add(events.reports, events.log)
        if events.workers_changed:
            self._heartbeats.on_workers_changed(events.departed)
            self._dispatcher.request()
            self._scheduling.request()
            self._apart_check.request()
        for report in events.reports:
            self._maintenance.on_jobs_ended(len(report.quick_successes) + len(report.results))
            self._timings.add(report.timings)
            if any(result.most_at_once == 1 for result in report.results):
                self._apart_check.request()
            if report.running:
                self._reconciler.request()  # It may have been cancelled while it was only reserved.

    def _on_changes(self) -> None:
        self._dispatcher.request()
        self._promotion.request()
        self._unblocking.request()
        if self._pool.is_busy:
            self._reconciler.request()

    def _on_store_fault(self, error: QtopError) -> None:
        if not self._has_logged_fault:
            self._has_logged_fault = True
            log.error("%s Workers wait, and qtop keeps trying.", error)
        self.store_fault = str(error)
        self._retries.start(time.monotonic())
        for duty in (self._changes, self._heartbeats, self._dispatcher, self._reconciler, self._promotion):
            duty.request()
        with suppress(QtopError):
            self._fencing.on_store_fault()
