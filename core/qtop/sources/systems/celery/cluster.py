"""What qtop has learned of the workers and their tasks, from events, answers and results."""

import re
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any

from qtop.sources.support import parsing
from qtop.sources.systems.celery.application import Application
from qtop.sources.systems.celery.control import Replies
from qtop.sources.systems.celery.failures import Channel, Failure, Failures
from qtop.sources.systems.celery.keys import Bindings, is_private
from qtop.sources.systems.celery.messages import Task, arguments, body_of
from qtop.sources.systems.celery.notes import Notes
from qtop.sources.systems.celery.results import Page, Result
from qtop.sources.systems.celery.totals import Totals
from qtop.sources.systems.celery.workers import Running, Workers, WorkerState

_MOST_TASKS = 10_000
_MOST_NAMES = 5000
_ENDINGS = ("task-succeeded", "task-failed", "task-retried", "task-revoked", "task-rejected")
_EXCEPTION_REPR = re.compile(r"""([\w.]+)\((['"])((?:(?!\2)[^\\])*)\2\)""")


class Cluster:
    """Hold `lock` to use it. `hear` takes that itself."""

    def __init__(self, bindings: Bindings) -> None:
        self.lock = threading.Condition()
        self.bindings, self.application = bindings, Application()
        self.workers, self.totals, self.failures = Workers(), Totals(), Failures()
        self.notes = Notes()
        self.clock_offset_s = 0.0  # Of Redis's clock from this host's.
        self._tasks: OrderedDict[str, Task] = OrderedDict()
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._queue_by_name: dict[str, str] = {}
        self._latest_by_name: dict[str, Task] = {}

    def now(self) -> float:
        return time.time() + self.clock_offset_s

    def queues_of(self, worker: WorkerState) -> tuple[str, ...] | None:
        """A worker declares each queue that it serves, so where there is one queue, that is it."""
        only = self._only_queue()
        return (only,) if worker.queues is None and worker.seen_at and only else worker.queues

    def note(self, tasks: Iterable[Task]) -> None:
        """Remember them, for the events and results that will give only their ids."""
        for task in tasks:
            self._tasks[task.id] = task
            if task.name and task.queue and len(self._queue_by_name) < _MOST_NAMES:
                self._queue_by_name[task.name] = task.queue
            if task.name and task.has_arguments and len(self._latest_by_name) < _MOST_NAMES:
                self._latest_by_name[task.name] = task
            if len(self._tasks) > _MOST_TASKS:
                self._tasks.popitem(last=False)

    def has_ended(self, task_id: str) -> bool:
        return task_id in self._ended

    def complete_failures(self) -> list[Failure]:
        """With what has been learned since. Returns those that a later qtop would know less of."""
        known = []
        for failure in self.failures.by_id.values():
            if not failure.task.has_arguments:
                self.identified(failure)
            if failure.task.id in self._tasks or (failure.similar and not failure.task.has_arguments):
                known.append(failure)
        return known[::-1]

    def hear(self, published: bytes) -> None:
        body = body_of(parsing.record_in(published))
        with self.lock:
            now = self.now()
            for event in map(parsing.record, parsing.items(body) or [body]):
                self._on_event(event, now)

    def take_answers(self, replies: Replies) -> None:
        now, answers = self.now(), replies.by_method
        answered = {
            name
            for name, stats in answers["stats"].items()
            if "total" in parsing.record(stats)
            and all(isinstance(answers[method].get(name), list) for method in ("active", "active_queues"))
        }
        for name in answered:
            stats = answers["stats"][name]
            worker = self.workers.heard(name, parsing.count(stats.get("pid")), now)
            queues = (
                parsing.text(parsing.record(each).get("name")) for each in answers["active_queues"][name]
            )
            worker.queues = tuple(sorted({queue for queue in queues if queue and not is_private(queue)}))
            self._take_running(worker, answers["active"][name], now)
            self._take_stats(worker, stats, now)
        self.workers.asked(replies.connected, answered, self.bindings.workers, now)

    def take_result(self, result: Result) -> None:
        """One that was published just now."""
        if failure := result.failure:
            failure.ended_at = failure.ended_at or self.now()
            self._add_failure(self.identified(failure), "result")
        elif result.status == "SUCCESS":
            self.failures.by_id.pop(result.task.id, None)
            self._note_end(result.task.id)
            self.note([result.task] if result.task.name else [])

    def take_stored(self, page: Page) -> None:
        self.failures.add_stored(map(self.identified, page.failures), page.scan_began_at)
        if page.is_last:
            self.failures.end_scan(page.scan_began_at)

    def identified(self, failure: Failure) -> Failure:
        """With the task and the queue that its result may leave out."""
        known = self._tasks.get(failure.task.id)
        task = failure.task = known if known and known.name else failure.task
        self.notes.apply(failure)
        task.name = task.name or self.application.task_in(failure.traceback)
        failure.similar = failure.similar or self._latest_by_name.get(task.name or "")
        task.queue = self._queue_of(task, self.workers.by_name.get(failure.worker or ""))
        return failure

    def _on_event(self, event: dict[str, Any], now: float) -> None:
        kind, name = parsing.text(event.get("type")), parsing.text(event.get("hostname"))
        task_id = parsing.text(event.get("uuid"))
        if kind == "task-sent" and task_id:  # From a producer.
            self.note([_task_of(event, task_id, parsing.text(event.get("queue")))])
        elif kind == "worker-offline":
            self.workers.by_name.pop(name or "", None)
        elif name and kind in ("worker-online", "worker-heartbeat"):
            # In a container, the pid does not show a restart.
            is_new = kind == "worker-online" and event.get("processed") == 0
            started = self.workers.heard(name, parsing.count(event.get("pid")), now, is_new=is_new)
            self._on_heartbeat(started, event, now)
            self.lock.notify_all()
        elif name and task_id and kind in ("task-received", "task-started", *_ENDINGS):
            if worker := self.workers.by_name.get(name):  # One that has gone offline may still end its tasks.
                worker.seen_at, worker.sends_task_events = now, True
            self._on_task_event(worker or WorkerState(name), task_id, event, now)

    def _on_heartbeat(self, worker: WorkerState, event: dict[str, Any], now: float) -> None:
        worker.beat_at = now
        active, starts = parsing.count(event.get("active")), parsing.count(event.get("processed"))
        if active is None or starts is None:
            return
        if active == 0:
            worker.running = {}
        if active == len(worker.running) and (starts == worker.starts or not active):
            worker.running_at = now
        if queue := self._only_queue_of(worker):
            if worker.starts is not None and starts > worker.starts:
                self.totals.started(queue, now)
            self._count_ends(worker, queue, starts - active, now)
        worker.active, worker.starts = active, starts

    def _on_task_event(self, worker: WorkerState, task_id: str, event: dict[str, Any], now: float) -> None:
        kind, known = event["type"], self._tasks.get(task_id)
        if kind == "task-received":
            self._ended.pop(task_id, None)
            received = _task_of(event, task_id, known.queue if known else None)
            received.ignores_result = bool(known and known.ignores_result)
            self.note([received])
            return
        task = known or Task(task_id)
        task.queue = self._queue_of(task, worker)
        if kind == "task-started":
            if task_id not in worker.running and len(worker.running) < _MOST_TASKS:
                worker.running[task_id] = Running(task, now)
                worker.active = None if worker.active is None else max(worker.active, len(worker.running))
            self.note([task])
            self.totals.started(task.queue, now)
            return
        if worker.running.pop(task_id, None) and worker.active:
            worker.active -= 1
        self._note_end(task_id)
        if kind in ("task-succeeded", "task-failed", "task-retried"):
            self.totals.ended(task.queue, 1, now, worker.queues or self.bindings.queues)
        if kind in ("task-failed", "task-retried"):
            error = parsing.text(event.get("exception"))
            plain = _EXCEPTION_REPR.fullmatch(error or "")  # Spelled as a result's is, so that they group.
            failure = Failure(
                task=task,
                is_final=kind == "task-failed",
                error=f"{plain[1]}: {plain[3]}" if plain else error,
                traceback=parsing.text(event.get("traceback")),
                ended_at=now,
                worker=worker.name,
            )
            self._add_failure(failure, "event")
        else:
            self.failures.by_id.pop(task_id, None)
            self._tasks.pop(task_id, None)

    def _note_end(self, task_id: str) -> None:
        self._ended[task_id] = None
        if len(self._ended) > _MOST_TASKS:
            self._ended.popitem(last=False)

    def _add_failure(self, failure: Failure, channel: Channel) -> None:
        if self.failures.add(failure, channel):
            self.totals.failed(failure.task.queue, self.now())

    def _take_running(self, worker: WorkerState, requests: list[Any], now: float) -> None:
        worker.running, worker.running_at = {}, now
        for request in map(parsing.record, requests):
            if not (task_id := parsing.text(request.get("id"))) or task_id in self._ended:
                continue
            route = parsing.record(request.get("delivery_info"))
            queue = self.bindings.queue_of(*(parsing.text(route.get(k)) for k in ("exchange", "routing_key")))
            task = self._tasks.get(task_id) or _task_of(request, task_id, queue)
            task.queue = queue or self._queue_of(task, worker)
            self.note([task])
            running = worker.running[task_id] = Running(task, parsing.moment(request.get("time_start")))
            running.acks_late = request.get("acknowledged") is False
            if running.started_at:
                self.totals.started(task.queue, running.started_at)
        worker.active = len(worker.running)

    def _take_stats(self, worker: WorkerState, stats: dict[str, Any], now: float) -> None:
        pool, uptime_s = parsing.record(stats.get("pool")), parsing.number(stats.get("uptime"))
        # A worker that scales itself has as many slots as it may grow to.
        worker.concurrency = parsing.count(
            parsing.record(stats.get("autoscaler")).get("max") or pool.get("max-concurrency")
        )
        worker.forks = "writes" in pool
        if worker.started_at is None and uptime_s is not None:
            worker.started_at = parsing.moment(now - uptime_s)
        ended = Counter({name: parsing.count(n) or 0 for name, n in parsing.record(stats["total"]).items()})
        worker.starts = ended.total()
        ended.subtract(running.task.name or "" for running in worker.running.values())
        if queue := self._only_queue_of(worker):
            self._count_ends(worker, queue, ended.total(), now)
        elif worker.ended_by_task is not None and not worker.sends_task_events:
            worker.is_counted = True
            for name, count in ended.items():
                queue = self._queue_of(Task("", name), worker)
                more = count - worker.ended_by_task.get(name, 0)
                self.totals.ended(queue, more, now, worker.queues or (), over_s=now - worker.stats_at)
        worker.ended_by_task, worker.stats_at = ended, now

    def _count_ends(self, worker: WorkerState, queue: str, ended: int, now: float) -> None:
        if worker.counted is not None and not worker.sends_task_events:
            over_s = 0 if worker.beat_at else now - worker.stats_at
            self.totals.ended(queue, ended - worker.counted, now, (), over_s=over_s)
            worker.is_counted = True
        worker.counted = max(worker.counted or 0, ended)

    def _queue_of(self, task: Task, worker: WorkerState | None) -> str | None:
        """Few events name a queue. The last resort is where this task's name was last seen, or is routed."""
        if queue := task.queue or (self._only_queue_of(worker) if worker else self._only_queue()):
            return queue
        own = worker.queues if worker else None
        served = own or (name for each in self.workers.live for name in each.queues or ())
        usual = self._queue_by_name.get(task.name or "") or self.application.queue_of(task.name or "", served)
        return None if own and usual not in own else usual

    def _only_queue_of(self, worker: WorkerState) -> str | None:
        if worker.queues is None:
            return self._only_queue()
        return worker.queues[0] if len(worker.queues) == 1 else None

    def _only_queue(self) -> str | None:
        queues = self.bindings.queues
        return next(iter(queues)) if len(queues) == 1 and self.bindings.is_complete else None


def _task_of(fields: dict[str, Any], task_id: str, queue: str | None) -> Task:
    return Task(
        task_id,
        parsing.text(fields.get("name")),
        queue,
        arguments(fields.get("args")),
        arguments(fields.get("kwargs")),
        parsing.count(fields.get("retries")),
    )
