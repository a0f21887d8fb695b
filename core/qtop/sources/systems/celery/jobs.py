"""Celery's tasks as jobs: those in Redis, and those that the workers have told of."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from qtop.model import UNKNOWN_QUEUE, Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.job_times import dated
from qtop.sources.support.redis import Redis
from qtop.sources.systems.celery.failures import Failure
from qtop.sources.systems.celery.held import Held, HeldTasks, Unacked
from qtop.sources.systems.celery.messages import Task, task_in
from qtop.sources.systems.celery.queues import Reading
from qtop.sources.systems.celery.results import Result

_ENDED: dict[str | None, State] = {"SUCCESS": "processed", "REVOKED": "cancelled"}


class _Known(Struct):
    """A job that is made only if it is wanted, because reading its arguments takes time."""

    id: str
    make: Callable[[], Job]


class Listing:
    """Made while the cluster's lock is held, and read afterwards."""

    def __init__(
        self, redis: Redis, reading: Reading, held: HeldTasks, unacked: Unacked, lost: list[Job]
    ) -> None:
        self._redis, self._now, self._backlogs = redis, reading.now, reading.backlogs
        self._held, self._between, self._bindings = held, unacked.between, reading.cluster.bindings
        self._known: defaultdict[tuple[State, str], list[_Known]] = defaultdict(list)
        self._ids: set[str] = set()
        now, failures = reading.now, reading.cluster.failures
        for worker in reading.cluster.workers.live:
            for each in worker.running.values() if worker.knows_running(now) else ():
                if _has_died_since(failures.by_id.get(each.task.id), each.started_at):
                    continue  # Its result can be newer than the worker's last answer.
                self._add(
                    "processing", each.task, partial(_running, each.task, each.started_at, worker.name, now)
                )
        for job in lost:
            self._add("processing", Task(str(job.id), queue=job.queue), partial(replace, job))
        for one in unacked.ends:
            self._add(one.state(now), one.task, partial(_held, one, failures.by_id.get(one.task.id), now))
        for own in failures.by_queue(now).values():
            for failure in (each for each in own if each.is_final):
                self._add("dead", failure.task, partial(failure.as_job, now))

    def ranges(self, only: Collection[str] | None = None) -> list[JobRange]:
        """With `only`, jobs with other ids are passed over, which is far quicker."""
        ranges = [
            JobRange(state, queue, len(known), partial(_made, known, only))
            for (state, queue), known in self._known.items()
        ]
        for queue, backlog in self._backlogs.items():
            ranges += (
                JobRange("pending", queue, size, partial(self._listed, key, queue, only))
                for key, size in backlog.sizes.items()
            )
        return [*ranges, JobRange("scheduled", None, len(self._between), partial(self._held_between, only))]

    def _add(self, state: State, task: Task, make: Callable[[], Job]) -> None:
        if task.id not in self._ids:
            self._ids.add(task.id)
            self._known[state, task.queue or UNKNOWN_QUEUE].append(_Known(task.id, make))

    def _listed(
        self, key: str, queue: str, only: Collection[str] | None, start: int, count: int
    ) -> list[Job | None]:
        [messages] = self._redis.run([("LRANGE", key, -start - count, -start - 1)], as_bytes=True)
        tasks = (task_in(parsing.document(each), queue) for each in reversed(messages or ()))
        return [
            dated(task.as_job("pending"), self._now, due=task.eta) if task and _is_in(only, task.id) else None
            for task in tasks
        ]

    def _held_between(self, only: Collection[str] | None, start: int, count: int) -> list[Job | None]:
        held = self._held.at_ranks(self._between[start : start + count], self._bindings)
        return [each.as_job(self._now) if each and _is_in(only, each.task.id) else None for each in held]


def job_of_result(result: Result, now: float, *, reveal: bool) -> Job | None:
    if result.failure:
        return result.failure.as_job(now, reveal=reveal)
    state = _ENDED.get(result.status)
    return dated(result.task.as_job(state), now, ended=result.ended_at) if state else None


def _has_died_since(failure: Failure | None, started_at: float | None) -> bool:
    return bool(failure and failure.is_final and (failure.ended_at or 0) >= (started_at or 0))


def _is_in(only: Collection[str] | None, task_id: str) -> bool:
    return only is None or task_id in only


def _made(known: list[_Known], only: Collection[str] | None, start: int, count: int) -> list[Job | None]:
    return [each.make() if _is_in(only, each.id) else None for each in known[start : start + count]]


def _running(task: Task, started_at: float | None, worker: str, now: float) -> Job:
    job = task.as_job("processing")
    job.worker = worker
    return dated(job, now, started=started_at)


def _held(held: Held, failure: Failure | None, now: float) -> Job:
    job = held.as_job(now)
    if failure:
        job.error, job.output, job.worker = failure.error, failure.traceback, failure.worker
    return job
