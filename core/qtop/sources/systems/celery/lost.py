"""The tasks that killed workers were running. Celery acknowledged them, so Redis has no trace of them."""

from collections import defaultdict
from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from qtop.masking import mask_listed_job
from qtop.memory import Memory
from qtop.model import Alert, Job
from qtop.sources.support.job_times import dated
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.workers import Running, WorkerState

_NAME = "running tasks"
_MOST_TASKS = 1000
_ALERTED_S = 3600
_KEPT_S = 24 * 3600
_PRECISION_S = 30  # So that not every poll writes.
_LONGEST_UNSEEN_S = 120  # A task that nobody looked at for longer than this has most likely ended.
_TIME_TO_STOP_S = 300
_UNBINDING_S = 30
_RESTARTED = -1  # For the pid of a worker that another of its name has replaced.
_NOT_AGAIN = "Celery will not run it again"


class Sighting(Struct):
    job: Job  # Masked.
    worker: str
    pid: int | None
    started_at: float | None
    first_seen_at: float
    last_seen_at: float
    ignores_result: bool  # At its caller's word.
    lost_at: float | None = None  # In the future while a stopping worker may still end it.
    was_stopping: bool = False

    @property
    def account(self) -> str:
        running = f"{self.worker} was last seen running job {self.job.id} ({self.job.task})"
        if self.was_stopping:
            return f"stopping worker {running}, which has no result; if it was killed, {_NOT_AGAIN}"
        return f"lost worker {running}; if it had not ended, {_NOT_AGAIN}"

    def was_killed_since(self, moment: float) -> bool:
        return (self.lost_at or 0) > moment and not self.was_stopping and self.pid != _RESTARTED

    def is_of(self, worker: WorkerState) -> bool:
        """Whether that is still the same process. In a container, its successor has the same pid."""
        return self.pid == worker.pid and (worker.started_at or 0) <= self.first_seen_at


class LostTasks:
    def __init__(self) -> None:
        self._seen: dict[str, Sighting] = {}

    @property
    def ids(self) -> list[str]:
        return [key for key, each in self._seen.items() if each.lost_at]

    def update(self, cluster: Cluster, memory: Memory, held: set[str], with_results: Container[str]) -> None:
        """Hold the cluster's lock. The tasks named in `with_results` leave one that qtop reads."""
        now, workers, bound = cluster.now(), cluster.workers, cluster.bindings.workers
        seen, killed = memory.read(_NAME, dict[str, Sighting]), workers.killed(bound)
        for key, each in list(seen.items()):
            worker = workers.by_name.get(each.worker)
            if each.worker not in bound and each.was_killed_since(now - _UNBINDING_S):
                each.lost_at = None  # It was stopping, and had yet to remove its binding.
            if each.lost_at:
                has_returned = worker and not worker.is_lost and each.is_of(worker)
                is_over = has_returned and worker and worker.running_at > each.lost_at
            elif worker:
                is_over = key not in worker.running and worker.running_at > each.first_seen_at
            else:
                is_over = each.worker not in bound
            # A worker leaves as it begins to stop, and may yet be killed before its tasks end.
            has_left = is_over and not each.lost_at and not (worker and each.is_of(worker))
            leaves_result = each.job.task in with_results and not each.ignores_result
            if has_left and leaves_result and now - each.last_seen_at <= _LONGEST_UNSEEN_S:
                each.lost_at, each.was_stopping, is_over = now + _TIME_TO_STOP_S, True, False
            if is_over or cluster.has_ended(key) or now - (each.lost_at or each.first_seen_at) > _KEPT_S:
                del seen[key]
        for worker in workers.by_name.values():
            _add_sightings(seen, worker, held, now)
        for key, each in list(seen.items()):
            if each.worker in killed and not each.lost_at:
                worker = workers.by_name.get(each.worker)
                killed_by = (worker and worker.beat_at) or now
                each.lost_at = now
                if killed_by - each.last_seen_at > _LONGEST_UNSEEN_S:
                    del seen[key]
        self._seen = seen

    def save(self, memory: Memory, found: set[str]) -> None:
        """After `update`. Those in `found` have a result or are still in Redis, so they are not lost."""
        self._seen = {key: each for key, each in self._seen.items() if not (each.lost_at and key in found)}
        memory.write(_NAME, self._seen)

    def job(self, task_id: str, now: float) -> Job | None:
        if (each := self._seen.get(task_id)) is None or not each.lost_at:
            return None
        job = dated(replace(each.job, worker=each.worker, error=each.account), now, started=each.started_at)
        return replace(job, running_s=None)

    def recent(self, now: float) -> list[Job]:
        ids = [key for key in self.ids if now - (self._seen[key].lost_at or 0) < _ALERTED_S]
        return [job for key in ids if (job := self.job(key, now))]

    def alerts(self, now: float) -> list[Alert]:
        by_queue = defaultdict(list)
        for each in self._seen.values():
            if each.lost_at and 0 <= now - each.lost_at < _ALERTED_S:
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


def _add_sightings(seen: dict[str, Sighting], worker: WorkerState, held: set[str], now: float) -> None:
    for key, running in worker.take_interrupted(now).items():
        if not running.acks_late:
            seen[key] = replace(_sighting(running, worker, now), pid=_RESTARTED, lost_at=now)
    for key, running in worker.running.items():
        running.acks_late |= worker.is_lost and key in held
        past = seen.get(key)
        if running.acks_late:
            seen.pop(key, None)
        elif past and (past.worker == worker.name or worker.is_lost):
            if worker.knew_running_at - past.last_seen_at > _PRECISION_S:
                past.last_seen_at = worker.knew_running_at
        elif past or len(seen) < _MOST_TASKS:
            seen[key] = _sighting(running, worker, now)


def _sighting(running: Running, worker: WorkerState, now: float) -> Sighting:
    job = mask_listed_job(running.task.as_job("processing"))
    return Sighting(
        job,
        worker.name,
        worker.pid,
        running.started_at,
        now,
        worker.knew_running_at,
        running.task.ignores_result,
    )
