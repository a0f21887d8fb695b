"""Ends this supervisor's own jobs before another could start them again, or when they hold up the store."""

import os
import time
from contextlib import suppress

from qtop.engine.supervisor.duty import Duty
from qtop.engine.supervisor.heartbeats import Heartbeats
from qtop.engine.supervisor.pool import Pool
from qtop.stores.database import Database
from qtop.text import duration

_LONGEST_WRITE_LOCK_S = 10


class Fencing(Duty):
    def __init__(self, database: Database, pool: Pool, heartbeats: Heartbeats) -> None:
        super().__init__()
        self._database, self._pool, self._heartbeats = database, pool, heartbeats
        self._cut_off: set[str] = set()  # Workers that are being ended for that.
        self._blocker_pid: int | None = None
        self._blocked_since = 0.0

    @property
    def is_under_way(self) -> bool:
        """While it is, a call to the store must not be risked: SIGKILL would wait behind it."""
        return any(worker.id in self._cut_off and not worker.will_not_end for worker in self._pool.workers)

    def run(self, now: float) -> float:
        """A frozen worker is not beaten for, so its job would soon count as an orphan."""
        settings = self._pool.settings
        for worker in self._pool.workers:
            frozen_s = now - worker.frozen_at if worker.job_count and worker.frozen_at else 0
            if min(frozen_s, self._heartbeats.beating_for_s) > settings.orphan_after - settings.heartbeat:
                worker.terminate(f"frozen for {duration(frozen_s)}")
        return settings.heartbeat

    def on_store_fault(self) -> None:
        if self._database.is_shared_by_hosts:
            self._stop_exclusive_jobs_if_cut_off()
        else:
            self._end_worker_that_blocks_the_store()

    def _stop_exclusive_jobs_if_cut_off(self) -> None:
        """Other hosts may still reach the store. They allow the time for this before they take such a job."""
        if self._heartbeats.silent_s > self._pool.settings.orphan_after:
            for worker in self._pool.workers:
                if any(attempt.options.is_exclusive for attempt in worker.attempts):
                    worker.stop_all_jobs("cut_off")
                    self._cut_off.add(worker.id)

    def _end_worker_that_blocks_the_store(self) -> None:
        """Such as one that froze in an enqueue."""
        pid, now = self._database.blocking_process(), time.monotonic()
        limit_s = min(_LONGEST_WRITE_LOCK_S, self._pool.settings.orphan_after / 2)
        if pid != self._blocker_pid:
            self._blocker_pid, self._blocked_since = pid, now
        elif pid and now - self._blocked_since > limit_s:
            for worker in self._pool.workers:
                with suppress(OSError):
                    if os.getsid(pid) == worker.pid:
                        worker.terminate("it held the store's write lock too long")
