"""The tasks of stopping and killed workers. Once one is acknowledged, Redis has no trace of it."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from msgspec import Struct

from qtop.memory import Memory
from qtop.model import Alert, Job
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.sightings import Sighting
from qtop.sources.systems.celery.workers import WorkerState

_NAME = "running tasks"
_MOST_TASKS = 1000
_ALERTED_S = 3600
_KEPT_S = 24 * 3600
_UNBINDING_S = 30


class _Known(Struct):
    seen: dict[str, Sighting] = {}  # By id.
    # Tasks that have ended and left no result, though declared to: a caller may ignore or delete it.
    without_results: set[str] = set()


class LostTasks:
    def __init__(self) -> None:
        self._known = _Known()
        self._just_ended: dict[str, str] = {}  # By task: the id of one that should have left a result.

    @property
    def ids(self) -> list[str]:
        return [key for key, each in self._known.seen.items() if each.fate != "running"]

    def update(self, cluster: Cluster, memory: Memory, held: set[str], with_results: Container[str]) -> None:
        """Hold the cluster's lock. The tasks named in `with_results` are declared to leave one for qtop."""
        self._known, self._just_ended = memory.read(_NAME, _Known), {}
        now, seen = cluster.now(), self._known.seen
        for key, each in list(seen.items()):
            if each.fate == "killed" and now - each.fate_at < _UNBINDING_S:
                # A worker that stops in good order looks killed until it has removed its binding.
                each.fate = "killed" if each.worker in cluster.bindings.workers else "running"
            if each.fate == "running":
                leaves_result = each.job.task in with_results and not each.ignores_result
                is_kept = self._follow(key, each, cluster, leaves_result=leaves_result)
            else:
                is_kept = not _has_returned(each, cluster.workers.by_name.get(each.worker))
            if not is_kept or cluster.has_ended(key) or now - each.fate_at > _KEPT_S:
                del seen[key]
        for worker in cluster.workers.by_name.values():
            self._add_sightings(worker, held, now)
        self._mark_killed(cluster, now)
        self._known.seen = {
            key: each for key, each in seen.items() if _is_open(each, now, is_held=key in held)
        }

    def save(self, memory: Memory, ended_among: Callable[[Sequence[str]], set[str] | None]) -> None:
        """After `update`. `ended_among` gives those that have a result, or None if it cannot tell."""
        known, ids = self._known, self.ids
        if (ids or self._just_ended) and (
            ended := ended_among([*ids, *self._just_ended.values()])
        ) is not None:
            known.without_results |= {task for task, key in self._just_ended.items() if key not in ended}
            for key in ended.intersection(ids):
                del known.seen[key]
        memory.write(_NAME, known)

    def job(self, task_id: str, now: float) -> Job | None:
        each = self._known.seen.get(task_id)
        return each.as_job(now) if each and each.fate != "running" else None

    def recent(self, now: float) -> list[Job]:
        return [each.as_job(now) for each in self._left() if each.lost_for_s(now) < _ALERTED_S]

    def still_running(self, now: float) -> list[Job]:
        """On workers that are stopping."""
        return [each.as_job(now) for each in self._left() if each.lost_for_s(now) < 0]

    def alerts(self, now: float) -> list[Alert]:
        by_queue = defaultdict(list)
        for each in self._left():
            if 0 <= each.lost_for_s(now) < _ALERTED_S:
                by_queue[each.job.queue].append(each)
        return [
            Alert(
                "stuck",
                "warning",
                queue,
                f"{queue}: {first.account}" + (f"; {len(more):,} more like it" if more else ""),
                subject="lost",
                task=first.job.task,
            )
            for queue, (first, *more) in by_queue.items()
        ]

    def _left(self) -> list[Sighting]:
        return [self._known.seen[key] for key in self.ids]

    def _follow(self, key: str, each: Sighting, cluster: Cluster, *, leaves_result: bool) -> bool:
        """For one that was running. False if it has ended, or its end could not be seen."""
        now, worker = cluster.now(), cluster.workers.by_name.get(each.worker)
        if worker is None and each.worker in cluster.bindings.workers:
            return True
        if worker and (key in worker.running or worker.running_at <= each.first_seen_at):
            return True
        if not each.was_seen_shortly_before(now):
            return False
        leaves_result &= each.job.task not in self._known.without_results
        if worker and each.is_of(worker):
            if leaves_result:
                self._just_ended[each.job.task] = key
            return False
        each.fate, each.fate_at = "stopping", now
        return leaves_result or each.acks_late

    def _add_sightings(self, worker: WorkerState, held: set[str], now: float) -> None:
        seen = self._known.seen
        for key, running in worker.take_interrupted(now).items():
            seen[key] = Sighting.of(running, worker, now, "restarted")
        for key, running in worker.running.items():
            running.acks_late |= worker.is_lost and key in held
            if (past := seen.get(key)) and (past.worker == worker.name or worker.is_lost):
                past.confirm(running, worker)
            elif past or len(seen) < _MOST_TASKS:
                seen[key] = Sighting.of(running, worker, now)

    def _mark_killed(self, cluster: Cluster, now: float) -> None:
        seen, killed = self._known.seen, cluster.workers.killed(cluster.bindings.workers)
        for key, each in list(seen.items()):
            if each.fate == "running" and each.worker in killed:
                worker = cluster.workers.by_name.get(each.worker)
                each.fate, each.fate_at = "killed", now
                if not each.was_seen_shortly_before((worker and worker.beat_at) or now):
                    del seen[key]


def _has_returned(each: Sighting, worker: WorkerState | None) -> bool:
    """Whether its worker was only cut off."""
    if worker is None or worker.is_lost or each.fate == "restarted":
        return False
    return each.is_of(worker) and worker.running_at > each.fate_at


def _is_open(each: Sighting, now: float, *, is_held: bool) -> bool:
    """What Redis still holds is not lost: it shows as pending once its worker has had time to end it."""
    if each.fate == "running":
        return True
    return is_held and each.lost_for_s(now) < 0 if each.acks_late else not is_held
