"""Keeps what is known of one Celery application up to date."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from qtop.errors import QtopError, Unavailable
from qtop.memory import Memory
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import server_time
from qtop.sources.systems.celery.application import Application, ResultsPlace
from qtop.sources.systems.celery.backlog import Backlogs
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.control import Control
from qtop.sources.systems.celery.held import HeldTasks, Unacked
from qtop.sources.systems.celery.inspection import Inspector
from qtop.sources.systems.celery.keys import Bindings, BindingsReader, Keys
from qtop.sources.systems.celery.lost import LostTasks
from qtop.sources.systems.celery.queues import Reading
from qtop.sources.systems.celery.results import Backend
from qtop.sources.systems.celery.subscription import Subscription
from qtop.targets import Target

FIRST_HEARTBEATS_S = 2.3  # Workers send one every 2 s.
_SETUP = "setup"


class Setup(Struct):
    """What only a live worker can tell."""

    results: ResultsPlace | None = None
    application: Application | None = None


class Observer:
    """For one thread at a time."""

    def __init__(self, redis: Redis, target: Target, trusted_wait_s: float) -> None:
        keys, given = Keys(redis.options["prefix"], redis.db), redis.options["backend"]
        self.cluster = Cluster(Bindings(keys.prefix))
        self.control, self.held = Control(redis, keys), HeldTasks(redis, keys)
        self.bindings, self._backlogs = BindingsReader(redis, keys), Backlogs(redis)
        self.inspector = Inspector(self.control, self.bindings, self.cluster, may_ask=not target.read_only)
        self.events = Subscription(redis, keys.events_pattern, self.cluster.hear)
        self.unacked, self.lost, self.memory = Unacked(), LostTasks(), Memory()
        self.backend: Backend | None = None
        self.backend_fault: QtopError | None = None
        if given != "none":
            self.backend = Backend.named(given, redis, target) if given else Backend(redis, keys.prefix)
        self._redis, self._label, self._trusted_wait_s = redis, target.label, trusted_wait_s
        self._is_backend_given = bool(given)
        self._results: ResultsPlace | None = None
        self._prefix = keys.prefix

    def read(self) -> Reading:
        cluster = self.cluster
        cluster.clock_offset_s = server_time(*self._redis.run([("TIME",)])) - time.time()
        bindings = cluster.bindings = self.bindings.read()
        if bindings.is_empty and bindings.is_complete and not cluster.workers.live:
            under = f" under the prefix '{bindings.prefix}'" if bindings.prefix else ""
            raise Unavailable(
                f"{self._label} holds no Celery queues or workers{under}. "
                "Check the database number and ?prefix= (its global_keyprefix), or start a worker."
            )
        self.events.ensure_subscribed()
        self._backlogs.recall(self.memory)
        if was_due := self.inspector.is_due:
            before = self._reading()
            tasks = [
                *(each.task for each in before.held),
                *(t for b in before.backlogs.values() for t in b.ends),
            ]
            self.inspector.ask(before.held, has_pickled_tasks=any(task.is_pickled for task in tasks))
        self._await_heartbeats()
        self._use_backend(self._share_setup(has_asked=was_due))
        with cluster.lock:
            cluster.notes.load(self.memory)
        self._read_results()
        reading = self._reading()
        self._backlogs.save(self.memory, reading.now)
        held = {each.task.id for each in reading.held}
        with cluster.lock:
            cluster.notes.save(self.memory, cluster.complete_failures(), reading.now)
            has_backend = reading.backend and reading.backend.is_certain
            self.lost.update(
                cluster, self.memory, held, cluster.application.with_results if has_backend else ()
            )
        self.lost.save(self.memory, partial(_ended_among, reading.backend))
        reading.stopping = self.lost.still_running(cluster.now())
        running = {job.id for job in reading.stopping}
        reading.held = [each for each in reading.held if each.task.id not in running]
        return reading

    def close(self) -> None:
        self.events.close()
        if self.backend:
            self.backend.close()

    def _reading(self) -> Reading:
        cluster = self.cluster
        self.unacked = self.held.read(cluster.bindings)
        held = [*self.unacked.ends, *self.unacked.sample]
        with cluster.lock:
            served = {name for worker in cluster.workers.live for name in worker.queues or ()}
        backlogs = self._backlogs.read(cluster.bindings, cluster.bindings.queues | served, cluster.now())
        self._backlogs.date(held)
        with cluster.lock:
            cluster.workers.update(cluster.now())
            cluster.note(each.task for each in held)
            cluster.note(task for backlog in backlogs.values() for task in (*backlog.next_up, *backlog.ends))
        return Reading(
            now=cluster.now(),
            cluster=cluster,
            inspector=self.inspector,
            backend=None if self.backend_fault else self.backend,
            backlogs=backlogs,
            held=held,
            listened_s=parsing.since(self.events.began_at, time.monotonic()),
            trusted_wait_s=self._trusted_wait_s,
        )

    def _await_heartbeats(self) -> None:
        """Where workers cannot be asked, a first poll listens for as long as it takes to hear each."""
        cluster, bindings, began_at = self.cluster, self.cluster.bindings, self.events.began_at

        def has_heard_all() -> bool:
            if not bindings.workers:  # Those with remote control off still read each other's events.
                return bool(cluster.workers.live) or not bindings.has_event_readers
            return self.inspector.is_answered or bindings.workers <= cluster.workers.by_name.keys()

        if began_at is not None:
            with cluster.lock:
                cluster.lock.wait_for(has_heard_all, began_at + FIRST_HEARTBEATS_S - time.monotonic())

    def _share_setup(self, *, has_asked: bool) -> ResultsPlace | None:
        """Saves what workers have told, or recalls it. Returns where the results are."""
        cluster, setup = self.cluster, self.memory.read(_SETUP, Setup)
        with cluster.lock:
            if cluster.application.backend_url:
                setup.results = self.inspector.results
            if not self.inspector.knows_application:
                if setup.application and not cluster.application.backend_url:
                    cluster.application = setup.application
            elif has_asked and (served := {q for each in cluster.workers.live for q in each.queues or ()}):
                cluster.application.last_served = served
                # The URL may hold a password.
                setup.application = replace(cluster.application, backend_url=None, is_recalled=True)
                self.memory.write(_SETUP, setup)
        return setup.results

    def _use_backend(self, place: ResultsPlace | None) -> None:
        if self.backend is None or place == self._results or self._is_backend_given:
            return
        self.backend.close()
        if self._results:
            with self.cluster.lock:
                self.cluster.failures.end_scan(self.cluster.now())
        self._results, self.backend_fault = place, None
        if place:
            self.backend = Backend(self._redis, place.prefix, place.db, is_certain=True)
        else:
            self.backend = Backend(self._redis, self._prefix)

    def _read_results(self) -> None:
        if self.backend is None or not (self.backend.is_certain or self.cluster.application.may_use_redis):
            return
        try:
            self.backend.listen()
            for page in self.backend.scan(self.cluster.now()):
                with self.cluster.lock:
                    self.cluster.take_stored(page)
            heard = self.backend.heard()
            self.backend.listen()
        except QtopError as fault:
            self.backend_fault = fault  # The queues can be judged without it.
            return
        self.backend_fault = None
        with self.cluster.lock:
            for result in heard:
                self.cluster.take_result(result)


def _ended_among(backend: Backend | None, ids: Sequence[str]) -> set[str] | None:
    with suppress(QtopError):
        return backend.ended_among(ids) if backend else None
    return None
