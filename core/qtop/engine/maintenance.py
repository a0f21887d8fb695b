"""Retention, vacuum and analyze, one short step at a time between the workers' turns."""

from collections.abc import Iterator

from qtop.config import EngineSettings
from qtop.engine.policy import KEEP_EVENTS_S
from qtop.stores import Store

_BETWEEN_STEPS_S = 0.002
_LONGEST_BETWEEN_ROUNDS_S = 10
_JOBS_BETWEEN_ROUNDS = 100_000


class Maintenance:
    def __init__(self, store: Store) -> None:
        self.due_at = 0.0
        self._store = store
        self._round: Iterator[bool] | None = None
        self._jobs_since_round = 0

    def note_work(self, jobs: int) -> None:
        """Each job leaves dead rows behind, so a busy store needs its rounds sooner."""
        self._jobs_since_round += jobs
        if self._jobs_since_round >= _JOBS_BETWEEN_ROUNDS:
            self.due_at = 0

    @property
    def is_under_way(self) -> bool:
        return self._round is not None

    def step(self, settings: EngineSettings, now: float) -> None:
        steps, self._round = self._round or self._steps(settings), None
        keep = (settings.keep_processed, settings.keep_dead, settings.drop_after, settings.vacuum_every)
        self.due_at = now + max(0.2, min(_LONGEST_BETWEEN_ROUNDS_S, *(s / 2 for s in keep if s is not None)))
        if next(steps, False):
            self._round, self.due_at = steps, now + _BETWEEN_STEPS_S

    def _steps(self, settings: EngineSettings) -> Iterator[bool]:
        store, self._jobs_since_round = self._store, 0
        store.roster.drop_silent(settings.drop_after)
        store.database.tidy()
        while store.upkeep.purge_records(KEEP_EVENTS_S):
            yield True
        while store.upkeep.purge("processed", settings.keep_processed):
            yield True
        while store.upkeep.purge("cancelled", settings.keep_processed):
            yield True
        while settings.keep_dead is not None and store.upkeep.purge("dead", settings.keep_dead):
            yield True
        if store.upkeep.take_vacuum_turn(settings.vacuum_every):
            while store.database.vacuum_step():
                yield True
