"""A supervisor's life from start to stop: its signals, and when it is time to go."""

import os
import signal
import time
from collections.abc import Callable

from msgspec.structs import replace

from qtop.actions import operator
from qtop.engine.brief import Brief
from qtop.engine.child import NEVER
from qtop.engine.logs import log
from qtop.engine.signals import Signals
from qtop.engine.supervisor import Supervisor
from qtop.errors import BadInput, QtopError, Unavailable
from qtop.stores.records import Note
from qtop.text import plural

_LAST_REPORTS_S = 10


class Shift:
    def __init__(self, supervisor: Supervisor, brief: Brief, signals: Signals) -> None:
        self._supervisor, self._pool = supervisor, supervisor.pool
        self._brief, self._signals = brief, signals
        self._stop_jobs_at = NEVER

    def run(self, on_ready: Callable[[], object]) -> None:
        supervisor, pool, is_ready = self._supervisor, self._pool, False
        self._announce("start", f"Started {plural(pool.size, 'worker')} as process {os.getpid()}")
        while not self._is_over():
            supervisor.turn(self._signals)
            if not is_ready and supervisor.tasks and not supervisor.fault:
                is_ready = True
                on_ready()
            if pool.load_fault and not pool.children and self._brief.until != "stopped":
                raise BadInput(pool.load_fault)
            self._heed_signals()
            if self._stop_jobs_at == NEVER and self._is_time_to_go():
                self._begin_draining()
            if self._signals.stops > 1 or time.monotonic() >= self._stop_jobs_at:
                for child in pool.children.values():
                    child.stop_job("shutdown")
        log.info("Stopped")

    def _is_time_to_go(self) -> bool:
        if self._signals.stops or not self._pool.size:
            return True
        return self._brief.until in ("idle", "caught_up") and self._supervisor.has_nothing_left()

    def _begin_draining(self) -> None:
        grace, now = self._pool.setup.settings.engine.grace, time.monotonic()
        if self._signals.stops:
            self._announce("stop", f"Stopping: running jobs have {grace:g}s to finish")
        self._pool.size, self._stop_jobs_at = 0, now + grace
        self._pool.tend(now)

    def _is_over(self) -> bool:
        supervisor, pool = self._supervisor, self._pool
        if pool.size or pool.children:
            return False
        if not supervisor.fault:
            return supervisor.is_settled
        if not any(report.token for report in pool.reports):
            return True
        if self._signals.stops > 1 or time.monotonic() > self._stop_jobs_at + _LAST_REPORTS_S:
            raise Unavailable(f"{supervisor.fault} Jobs whose results went unrecorded will run again.")
        return False

    def _heed_signals(self) -> None:
        signals = self._signals
        if signals.asks_reload and self._pool.size:
            signals.asks_reload = False
            self._reload()
        if signals.asks_suspend:
            signals.asks_suspend = False
            # Jobs must not run on with nobody to beat for them.
            self._pool.signal_all(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self._pool.signal_all(signal.SIGCONT)

    def _reload(self) -> None:
        try:
            settings = self._brief.worker_setup().settings
        except QtopError as error:
            log.error("%s The settings stay as they were.", error)
            return
        pool = self._pool
        pool.setup = replace(pool.setup, settings=settings, app=settings.engine.app)
        pool.size = settings.engine.workers
        pool.retire_all()
        self._supervisor.store.database.syncs = settings.engine.sync == "full"
        self._announce("reload", "Reloaded the settings: each worker is replaced after its current job")

    def _announce(self, action: str, message: str) -> None:
        log.info("%s", message)
        if self._brief.until == "stopped":  # The others come and go every minute.
            self._pool.note(Note(operator(), action, f"supervisor {self._brief.name}: {message}"))
