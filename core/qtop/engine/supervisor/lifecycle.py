"""A supervisor's life from start to stop: how many workers it wants, its signals, and when to go."""

import logging
import os
import signal
import time
from collections.abc import Callable

from msgspec.structs import replace

from qtop.actions import operator
from qtop.engine.supervisor.duty import NEVER
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.loop import Loop
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.pool_checks import ReleaseCheck
from qtop.engine.supervisor.signals import Signals
from qtop.errors import BadInput, QtopError, Unavailable
from qtop.stores import Store
from qtop.stores.records import LogEntry
from qtop.text import plural

_LAST_REPORTS_S = 10


class Lifecycle:
    def __init__(
        self, store: Store, pool: Pool, loop: Loop, options: SupervisorOptions, signals: Signals
    ) -> None:
        self._store, self._pool, self._loop, self._options, self._signals = (
            store,
            pool,
            loop,
            options,
            signals,
        )
        self._release_check = ReleaseCheck(pool, self._on_new_release)
        self._ready_at = NEVER
        self._is_leaving = False  # It takes no more jobs, and goes once the running ones have ended.
        self._stop_jobs_at = NEVER  # After a signal to stop, those have only so long.
        self._give_up_at = NEVER

    def run(self, on_ready: Callable[[], object]) -> None:
        loop, pool = self._loop, self._pool
        self._announce("start", f"Started {plural(pool.settings.workers, 'worker')} as process {os.getpid()}")
        while not self._is_over():
            loop.wait(self._signals)
            self._obey_signals()  # Before the step, so that idle workers are dismissed and not given more.
            self._release_check.run_if_due(time.monotonic())
            loop.step()
            if self._ready_at == NEVER and pool.tasks and not loop.store_fault:
                self._ready_at = time.monotonic()
                on_ready()
            if pool.load_fault and not pool.workers and not self._waits_for_a_repair():
                raise BadInput(pool.load_fault)
            self._is_leaving = self._is_leaving or self._has_done_its_work()
            if self._stop_jobs_at == NEVER:
                pool.resize(self._wanted_workers())

    def _waits_for_a_repair(self) -> bool:
        """Of an app that does not load. One that is about to leave anyway does that in good order."""
        return self._pool.loaded is not None and (
            self._options.until == "stopped" or self._is_leaving or self._loop.has_unrecorded_results
        )

    def _wanted_workers(self) -> int:
        if self._is_leaving:
            return 0
        if self._options.is_on_demand or self._options.until == "caught_up":
            return self._pool.settings.workers
        on_demand = self._loop.worker_count.on_demand_workers
        return 1 if on_demand is None else max(1, self._pool.settings.workers - on_demand)

    def _has_done_its_work(self) -> bool:
        until = self._options.until
        if self._options.is_on_demand and self._loop.worker_count.is_over_maximum:
            return True
        if until == "lifetime":
            return time.monotonic() >= self._ready_at + self._pool.settings.lifetime
        return until != "stopped" and self._loop.has_nothing_left()

    def _is_over(self) -> bool:
        loop, now = self._loop, time.monotonic()
        if not self._is_leaving:
            return False
        if self._pool.workers:
            if now > self._give_up_at:
                raise Unavailable("Some processes would not end, even by SIGKILL. Their jobs will run again.")
            return False
        if not loop.store_fault:
            return loop.is_all_recorded
        if not loop.has_unrecorded_results:
            return True
        self._give_up_at = min(self._give_up_at, now + self._pool.settings.grace + _LAST_REPORTS_S)
        if self._signals.stop_requests > 1 or now > self._give_up_at:
            raise Unavailable(f"{loop.store_fault} Jobs whose results went unrecorded will run again.")
        return False

    def _obey_signals(self) -> None:
        signals, pool, now = self._signals, self._pool, time.monotonic()
        if signals.stop_requests and self._stop_jobs_at == NEVER:
            grace = pool.settings.grace
            self._announce("stop", f"Stopping: running jobs have {grace:g}s to finish")
            self._is_leaving, self._stop_jobs_at = True, now + grace
            kill_after = max((worker.kill_after for worker in pool.workers), default=0)
            self._give_up_at = self._stop_jobs_at + kill_after + _LAST_REPORTS_S
            pool.shut_down()
        if signals.stop_requests > 1 or now >= self._stop_jobs_at:
            for worker in pool.workers:
                worker.stop_all_jobs("shutdown")
        if signals.take(signal.SIGHUP) and not self._is_leaving:
            self._reload()
        if signals.take(signal.SIGTSTP):
            # Jobs must not run on with nobody to beat for them.
            pool.signal_all(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            pool.signal_all(signal.SIGCONT)

    def _on_new_release(self) -> None:
        if not self._is_leaving:
            self._announce("deploy", "A new release is in place")
            self._reload()

    def _reload(self) -> None:
        self._pool.follow_release()  # First, since the settings may be in it.
        try:
            settings = self._options.worker_setup().settings
        except QtopError as error:
            self._announce("error", f"{error} The settings stay as they were.", logging.ERROR)
            return
        self._pool.configure(replace(self._pool.setup, settings=settings))
        self._pool.replace_all()
        self._store.database.syncs = settings.engine.sync == "full"
        self._announce("reload", "Reloaded the settings: each worker is replaced after its current job")

    def _announce(self, action: str, message: str, level: int = logging.INFO) -> None:
        log.log(level, "%s", message)
        if self._options.until == "stopped":  # The others come and go every minute.
            message = f"supervisor {self._options.name}: {message}"
            self._loop.add_to_log(
                LogEntry(operator(), action, message, "critical" if action == "error" else "info")
            )
