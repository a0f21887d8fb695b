"""Keeps a dead worker listed after its system has forgotten it, until another takes its place."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from qtop.memory import Memory
from qtop.model import LISTED_STALE_S, Snapshot, Summary, Worker

_NAME = "workers"
_PRECISION_S = 10  # So that not every poll writes.
_MOST_SIGHTINGS = 2000


class Sighting(Struct):
    name: str
    queues: tuple[str, ...]
    at: float | None
    is_stale: bool

    def age_s(self, now: float) -> float | None:
        return None if self.at is None else round(max(0, now - self.at), 3)

    def is_recent(self, now: float) -> bool:
        return self.at is not None and now - self.at < LISTED_STALE_S


class LostWorkers:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._added: dict[str, Sighting] = {}  # By id: those that the last poll's source did not list.

    def added_to(self, snapshot: Snapshot, now: float) -> Snapshot:
        if snapshot.workers is None:
            return snapshot
        known, vanished = self._memory.read(_NAME, dict[str, Sighting]), snapshot.vanished_workers
        live = {each.queues for each in snapshot.workers if each.condition == "active"}
        kept, self._added = {}, {}
        for worker in snapshot.workers:
            past, is_stale = known.pop(worker.id, None), worker.status == "stale"
            # Where a killed worker vanishes, its row must be made from a sighting of it alive.
            may_vanish = vanished is not None and worker.last_seen_s is not None
            if may_vanish or (is_stale and not _is_replaced(worker.queues, live)):
                kept[worker.id] = _sighting(worker, past, now)
        for key, each in known.items():
            is_killed, is_missed = key in (vanished or ()), not _is_replaced(each.queues, live)
            if is_missed or each.is_recent(now):
                kept[key] = each
                if is_killed or (each.is_stale and is_missed):
                    self._added[key] = each
                elif each.is_stale:
                    kept[key] = replace(each, is_stale=False)  # Its successor may stop in good order.
        newest = sorted(kept.items(), key=lambda item: (not item[1].is_stale, -(item[1].at or 0)))
        self._memory.write(_NAME, dict(newest[:_MOST_SIGHTINGS]))
        workers = snapshot.workers + [
            Worker(key, each.name, each.queues, "stale", last_seen_s=each.age_s(now))
            for key, each in self._added.items()
        ]
        summary = Summary.of(workers) if self._added else snapshot.summary
        if snapshot.summary.active is None:
            summary = replace(snapshot.summary, stale=summary.stale)
        return replace(snapshot, workers=workers, summary=summary, vanished_workers=None)

    def dismiss(self, now: float) -> None:
        """Forget those that are listed only because none has taken their place."""
        self.forget([key for key, each in self._added.items() if not each.is_recent(now)])

    def forget(self, ids: Collection[str]) -> int:
        """Returns how many of them only qtop still listed."""
        known, gone = self._memory.read(_NAME, dict[str, Sighting]), set(ids)
        self._memory.write(_NAME, {key: each for key, each in known.items() if key not in gone})
        return len(gone & known.keys() & self._added.keys())


def _sighting(worker: Worker, past: Sighting | None, now: float) -> Sighting:
    at = None if worker.last_seen_s is None else now - worker.last_seen_s
    if past and past.at and (at is None or abs(at - past.at) < _PRECISION_S):
        at = past.at
    return Sighting(worker.name, worker.queues, at, worker.status == "stale")


def _is_replaced(queues: tuple[str, ...], live: set[tuple[str, ...]]) -> bool:
    """A worker that names no queues may serve any."""
    return any(not (queues and served) or not set(queues).isdisjoint(served) for served in live)
