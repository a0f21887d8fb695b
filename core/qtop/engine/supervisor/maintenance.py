"""Retention, vacuum and the checking of counters, one short step at a time between the workers' turns."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from qtop.config import EngineSettings
from qtop.engine.supervisor.duty import NEVER, Duty
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.pool import Pool
from qtop.errors import QtopError
from qtop.stores import Store, open_store
from qtop.stores.write.retention import OutputWalk

_LIMIT_SIZES_EVERY_S = 600
_BETWEEN_STEPS_S = 0.002
_LONGEST_BETWEEN_ROUNDS_S = 10
_JOBS_BETWEEN_ROUNDS = 100_000
_RECOUNT_SHARE = 0.001  # Of the time.
_QUICKLY_COUNTED_JOBS = 20_000
_QUICKLY_COUNTED_TASKS = 200
_LARGE_RECOUNT_AFTER_S = 30


class Maintenance(Duty):
    def __init__(self, store: Store, pool: Pool) -> None:
        super().__init__()
        self._store, self._pool = store, pool
        self._round: Iterator[bool] | None = None
        self._jobs_since_round = 0
        self._limit_sizes_at = 0.0

    @property
    def is_under_way(self) -> bool:
        return self._round is not None

    def on_jobs_ended(self, jobs: int) -> None:
        """Each leaves dead rows behind, so a busy store needs its rounds sooner."""
        self._jobs_since_round += jobs
        if self._jobs_since_round >= _JOBS_BETWEEN_ROUNDS:
            self.request()

    def run(self, now: float) -> float:
        settings = self._pool.settings
        steps, self._round = self._round or self._steps(settings), None
        if next(steps, False):
            self._round = steps
            return _BETWEEN_STEPS_S
        periods = [settings.keep_processed, settings.keep_dead, settings.drop_after, settings.vacuum_every]
        periods += [task.options.keep for task in self._pool.tasks]
        return max(0.2, min(_LONGEST_BETWEEN_ROUNDS_S, *(each / 2 for each in periods if each is not None)))

    def _steps(self, settings: EngineSettings) -> Iterator[bool]:
        store, self._jobs_since_round = self._store, 0
        store.workers.drop_silent(settings.drop_after)
        store.database.tidy()
        if (now := time.monotonic()) >= self._limit_sizes_at:
            self._limit_sizes_at = now + _LIMIT_SIZES_EVERY_S
            store.recorder.limit_minutes()
            walk: OutputWalk | None = OutputWalk()
            while walk and (walk := store.retention.limit_output(walk)):
                yield True
        purge_jobs = partial(store.retention.purge_jobs, settings)
        for step in (
            store.recorder.fold_counters,
            store.recorder.purge,
            store.retention.purge_records,
            purge_jobs,
        ):
            while step():
                yield True
        if store.retention.take_vacuum_turn(settings.vacuum_every):
            while store.database.vacuum_step():
                yield True


class CounterCheck(Duty):
    """Corrects the counts of a store that was changed by hand. That reads every job."""

    def __init__(self, store: Store, pool: Pool, name: str) -> None:
        super().__init__()
        self._store, self._pool, self._name = store, pool, name
        self._large_count_at = time.monotonic() + _LARGE_RECOUNT_AFTER_S

    def run(self, now: float) -> float:
        if self._store.recount.counted_jobs() <= _QUICKLY_COUNTED_JOBS:
            self._correct(self._store)
        elif now >= self._large_count_at:
            self._large_count_at = NEVER
            threading.Thread(target=self._correct_large_store, daemon=True).start()
        return _LONGEST_BETWEEN_ROUNDS_S * max(1, len(self._pool.tasks) / _QUICKLY_COUNTED_TASKS)

    def _correct(self, store: Store) -> None:
        if store.recount.correct(self._name):
            log.warning("Corrected the store's counts: jobs had been changed outside qtop.")

    def _correct_large_store(self) -> None:
        """With connections of its own, so that heartbeats do not wait for it."""
        began = time.monotonic()
        with (
            suppress(QtopError),
            closing(open_store(self._store.database.target, self._pool.settings)) as store,
        ):
            self._correct(store)
        self._large_count_at = began + (time.monotonic() - began) / _RECOUNT_SHARE
