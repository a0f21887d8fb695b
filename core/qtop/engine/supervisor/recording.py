"""Keeps the store's history: how long jobs waited and ran, the backlog, and each alert's start and end."""

import time
from collections import deque

from qtop.engine.supervisor.duty import NEVER, Duty
from qtop.engine.supervisor.pool import Pool
from qtop.health import judge
from qtop.masking import mask_top_failures
from qtop.stores import Store
from qtop.stores.records import Timing

_TIMINGS_EVERY_S = 1
_MOST_UNSAVED_TIMINGS = 200_000
_SAMPLE_EVERY_S = 5
_SAMPLE_AT_LEAST_EVERY_S = 10
_SHARE_OF_TIME = 0.02
_IDLE_SHARE_OF_CPU = 0.0015
_WHILE_STARTING_S = 0.25
_SECOND_SAMPLE_S = 2


class TimingSaving(Duty):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._unsaved: deque[Timing] = deque(maxlen=_MOST_UNSAVED_TIMINGS)

    def add(self, timings: list[Timing]) -> None:
        if timings and not self._unsaved:
            self.request(within_s=_TIMINGS_EVERY_S)
        self._unsaved += timings

    def run(self, now: float) -> float:
        if self._unsaved and not self._store.recorder.add_timings(list(self._unsaved)):
            return _TIMINGS_EVERY_S
        self._unsaved.clear()
        return NEVER


class Sampling(Duty):
    def __init__(self, store: Store, pool: Pool, supervisor_id: str) -> None:
        super().__init__()
        self._store, self._pool, self._id = store, pool, supervisor_id
        self._has_sampled = False

    def run(self, now: float) -> float:
        pool, store = self._pool, self._store
        # As it starts and stops, a supervisor would raise alerts about its own absence.
        if not pool.loaded or not pool.size:
            return _WHILE_STARTING_S
        cpu_began = time.thread_time()
        if store.recorder.is_turn_of(self._id):
            facts = store.snapshots.take(is_brief=True)
            mask_top_failures(facts)
            judged = judge(facts, pool.setup.settings.alerts)
            # At its first sample, the supervisors of other queues may still be starting.
            store.recorder.sample(self._id, judged, begins_alerts=self._has_sampled)
        if not self._has_sampled:
            self._has_sampled = True
            return _SECOND_SAMPLE_S
        rest_s = max(_SAMPLE_EVERY_S, (time.monotonic() - now) / _SHARE_OF_TIME)
        if not pool.is_busy:
            rest_s = max(rest_s, (time.thread_time() - cpu_began) / _IDLE_SHARE_OF_CPU)
        return min(_SAMPLE_AT_LEAST_EVERY_S, rest_s)
