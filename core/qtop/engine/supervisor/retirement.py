"""Decides when a worker makes way for a new one.

Few go at once, so that an app that no longer loads leaves the others at work.
"""

import time
from collections.abc import Mapping

from qtop.engine.supervisor.places import Place
from qtop.engine.supervisor.worker_process import WorkerProcess

_MOST_DRAINING = 2  # In one place.
_STAGGER = 0.2
_RETIRING_AT_ONCE = 0.25  # Of the workers, rounded up.


def staggered(lifetime: float, place: Place, size: int) -> float:
    """Each place's life is a little shorter than the last, so that they do not all retire at once."""
    return lifetime * (1 - _STAGGER * place.number / size)


class Retirement:
    def __init__(self, place_of: Mapping[WorkerProcess, Place]) -> None:
        self._place_of = place_of
        self._outdated_before = 0.0

    def outdate_all(self) -> None:
        self._outdated_before = time.monotonic()

    def is_outdated(self, worker: WorkerProcess) -> bool:
        return worker.started_at < self._outdated_before

    def is_due(self, worker: WorkerProcess, now: float, size: int, *, app_loads: bool) -> bool:
        """`size` is how many workers there should be."""
        if not worker.loaded:
            return self.is_outdated(worker)
        if not app_loads:
            return False
        place = self._place_of[worker]
        if place.is_apart:
            return self.is_outdated(worker) or worker.should_retire(now)
        if self.is_outdated(worker):
            has_new_worker = any(each.loaded and not self.is_outdated(each) for each in self._place_of)
            return has_new_worker or not self._replacements_under_way(size)
        if len(place.draining) >= _MOST_DRAINING:
            return False  # Or long jobs would leave ever more workers behind.
        return worker.should_retire(now) and (
            worker.keeps_failing or self._replacements_under_way(size) < size * _RETIRING_AT_ONCE
        )

    def _replacements_under_way(self, size: int) -> int:
        # One whose processes are still being ended may keep its place for a long time.
        staying = [
            each
            for each, place in self._place_of.items()
            if each is place.worker and not place.is_apart
            if each.loaded and (not each.is_leaving or each.job_count or each.will_not_end)
        ]
        return max(0, size - len(staying))
