"""What qtop asks the workers, and how often."""

import time
from collections import Counter
from typing import Any

from qtop.errors import Refused
from qtop.sources.support import parsing
from qtop.sources.systems.celery.application import TASK_OPTIONS, Application, ResultsPlace
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.control import Control, Replies, Request
from qtop.sources.systems.celery.held import Held
from qtop.sources.systems.celery.keys import BindingsReader

ASK_EVERY_S = 10.0
_RETRY_REFUSED_S = 60
_SETTINGS_TRIES = 3  # A worker that cannot encode its settings logs an error each time.
_UNCLAIMED_S = 10
_TRACED_PER_QUEUE = 20
_USUAL = [Request("stats"), Request("active_queues"), Request("active", {"safe": True})]


class Inspector:
    def __init__(
        self, control: Control, bindings: BindingsReader, cluster: Cluster, *, may_ask: bool
    ) -> None:
        self.is_answered = False  # Whether the last broadcast was allowed.
        self.results: ResultsPlace | None = None
        self.stranded: set[str] = set()  # The ids of some held tasks that no worker has.
        self._control, self._cluster, self._may_ask = control, cluster, may_ask
        self._bindings = bindings
        self._described: set[tuple[str, int | None]] = set()
        self._settings_tries_left = _SETTINGS_TRIES
        self._starts: dict[str, int | None] = {}
        self._next_at, self._is_understood = 0.0, False

    @property
    def is_due(self) -> bool:
        return self._may_ask and time.monotonic() >= self._next_at

    @property
    def knows_application(self) -> bool:
        return bool(self._described)

    def ask(self, held: list[Held], *, has_pickled_tasks: bool) -> None:
        wait_s = ASK_EVERY_S
        try:
            replies = self._ask(has_pickled_tasks)
            if replies.connected < len(self._cluster.bindings.workers):
                # One that has stopped since the bindings were read would look killed.
                self._cluster.bindings = self._bindings.read()
            with self._cluster.lock:
                self._cluster.take_answers(replies)
            self.is_answered = True
            self._learn_application(replies.by_method["stats"])
            self.stranded = self._find_stranded(held)
        except Refused:
            self.is_answered, self.stranded, wait_s = False, set(), _RETRY_REFUSED_S
            with self._cluster.lock:
                self._cluster.workers.stop_asking()
        finally:
            self._next_at = time.monotonic() + wait_s

    def _ask(self, has_pickled_tasks: bool) -> Replies:
        was_idle = self._has_idle_worker()
        replies = self._broadcast(*_USUAL)
        is_ignored = replies.connected and not (replies.by_method["stats"] or self._is_understood)
        if is_ignored and (has_pickled_tasks or was_idle):  # Then it is not busy: it refuses JSON.
            self._control.sends_pickles = True
            replies = self._broadcast(*_USUAL)
            self._control.sends_pickles = bool(replies.by_method["stats"])
        self._is_understood |= bool(replies.by_method["stats"])
        return replies

    def _has_idle_worker(self) -> bool:
        """One that beats, and has started nothing since the last broadcast."""
        with self._cluster.lock:
            now, before = self._cluster.now(), self._starts
            beating = [worker for worker in self._cluster.workers.live if worker.is_responsive(now)]
            self._starts = {worker.name: worker.starts for worker in beating if worker.starts is not None}
        return bool(before.items() & self._starts.items())

    def _learn_application(self, stats: dict[str, Any]) -> None:
        """From each worker once, since they need not all run the same tasks."""
        answered = {(name, parsing.count(parsing.record(each).get("pid"))) for name, each in stats.items()}
        if stats and self._cluster.application.is_recalled:
            self._cluster.application = Application()
        if self._settings_tries_left and stats:
            self._learn_settings(*min(stats.items()))
        if new := sorted(name for name, _ in answered - self._described):
            registered = self._broadcast(Request("registered", {"taskinfoitems": TASK_OPTIONS}, new))
            for tasks in registered.by_method["registered"].values():
                self._cluster.application.take_tasks(tasks)
            missed = set(new) - registered.by_method["registered"].keys()
            self._described = {each for each in answered if each[0] not in missed}

    def _learn_settings(self, worker: str, stats: Any) -> None:
        application = self._cluster.application
        replies = self._broadcast(Request("conf", {}, [worker])).by_method["conf"]
        application.take_settings(replies.get(worker))
        if replies and application.backend_url is None:
            replies = self._broadcast(Request("report", {}, [worker])).by_method["report"]
            application.take_report(replies.get(worker))
        self._settings_tries_left = 0 if replies else self._settings_tries_left - 1
        self.results = application.results_beside(parsing.record(stats).get("broker"))

    def _find_stranded(self, held: list[Held]) -> set[str]:
        """Redis does not say who holds a task, so the workers are asked about those held longest."""
        with self._cluster.lock:
            workers = self._cluster.workers.live
        # A worker does not report a task that waits for its rate limit.
        unlimited = [each for each in held if each.task.name not in self._cluster.application.rate_limited]
        ids = [each.task.id for each in _held_longest(unlimited, self._cluster.now())]
        if not (ids and workers and all(worker.has_answered for worker in workers)):
            return set()
        replies = self._broadcast(Request("query_task", {"ids": ids}))
        known = [each for each in replies.by_method["query_task"].values() if isinstance(each, dict)]
        is_whole = len(known) == replies.connected and not any("error" in each for each in known)
        return set(ids).difference(*known) if is_whole else set()

    def _broadcast(self, *requests: Request) -> Replies:
        return self._control.broadcast(requests, self._cluster.bindings.separator)


def _held_longest(held: list[Held], now: float) -> list[Held]:
    counts: Counter[str | None] = Counter()
    longest = []
    for each in held:
        if now - (each.due_at or now) > _UNCLAIMED_S and counts[each.task.queue] < _TRACED_PER_QUEUE:
            counts[each.task.queue] += 1
            longest.append(each)
    return longest
