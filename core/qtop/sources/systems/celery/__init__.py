"""Celery on Redis: its keys, its events and results, and its workers' answers to a broadcast."""

import threading
import time
from collections.abc import Collection, Sequence

from qtop.config import Settings
from qtop.errors import NotFound, Refused, TooLarge, Unavailable, Unsupported
from qtop.memory import Memory
from qtop.model import Alert, Capabilities, FailureGroup, Job, Snapshot, Summary
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.health import server_alerts
from qtop.sources.systems.celery.control import Request
from qtop.sources.systems.celery.heard import HeardFailures
from qtop.sources.systems.celery.jobs import Listing, job_of_result
from qtop.sources.systems.celery.observer import Observer
from qtop.targets import Target
from qtop.text import cut, timestamp

_CAPABILITIES = Capabilities(
    frozenset({"workers", "jobs", "failures"}),
    {
        "cancel": "Revokes it: the workers that are connected now will drop it when its turn comes, "
        "and until then it stays listed. They forget this after three hours, or if all restart. "
        "A running task is not stopped."
    },
)
_SEARCH_LIMIT_S = 20


class CelerySource(ListingSource):
    name = "Celery"

    def __init__(self, target: Target, settings: Settings) -> None:
        self._redis = Redis(target, prefix="", backend="")
        self._observer = Observer(self._redis, target, settings.alerts.not_consuming)
        self._reading = threading.Lock()

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def use_memory(self, memory: Memory) -> None:
        self._observer.memory = memory

    def poll(self) -> Snapshot:
        with self._reading:
            reading = self._observer.read()
            cluster, heard = reading.cluster, HeardFailures(self._observer.memory, reading.now)
            with cluster.lock:
                workers, queues, alerts = reading.workers(), reading.poll_queues(heard), reading.alerts()
                knows_queues = reading.knows_worker_queues
                vanished = cluster.workers.vanished(cluster.bindings.workers)
            heard.save()
            alerts += self._observer.lost.alerts(cluster.now())
            summary = Summary.of(workers)
            return Snapshot(
                timestamp=timestamp(reading.now),
                kind="celery",
                summary=summary if summary.active or knows_queues else Summary(stale=summary.stale or None),
                workers=workers,
                queues=queues,
                alerts=[*server_alerts(self._redis), *self._alerts_of_missing_data(), *alerts],
                only_listed_workers=True,
                vanished_workers=vanished,
                workers_name_queues=knows_queues,
                listened_s=reading.listened_s if summary.active else None,
            )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        return self._listing().ranges()

    def failures(self) -> list[FailureGroup]:
        if groups := super().failures():
            return groups
        with self._reading:
            reading = self._observer.read()
            with reading.cluster.lock:
                if reading.knows_failures:
                    return []
        raise Unsupported(
            "Failures are unknown. Celery keeps them only in a Redis result backend. "
            "If its workers run with -E, the console lists those that happen while it is open."
        )

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        listing, backend = self._listing(), self._observer.backend
        result = backend.result(job_id) if backend and not self._observer.backend_fault else None
        cluster = self._observer.cluster
        now = cluster.now()
        if result and result.failure and not reveal:
            with cluster.lock:
                cluster.identified(result.failure)
        ended = job_of_result(result, now, reveal=reveal) if result else None
        if ended and ended.state == "processed":
            return ended
        if job := _find(listing, {job_id}).get(job_id) or ended or self._observer.lost.job(job_id, now):
            if reveal and ended and ended.error:  # The listed ones may have been masked already.
                job.error, job.output = ended.error, ended.output
            return job
        raise NotFound(
            f"No job {cut(job_id, 200)}. Celery keeps one that has ended only in a result backend."
        )

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action != "cancel":
            return super().perform(action, ids, actor)
        jobs = _find(self._listing(), set(ids)).values()
        waiting = [str(job.id) for job in jobs if job.state in ("pending", "scheduled", "failed")]
        if not waiting:
            if any(job.state == "processing" for job in jobs):
                raise Refused(
                    "A running task cannot be cancelled: "
                    "Celery would kill its process, which may by then run another."
                )
            return 0
        observer = self._observer
        replies = observer.control.broadcast(
            [Request("revoke", {"task_id": waiting})], observer.cluster.bindings.separator
        )
        if not replies.connected:
            raise Refused(
                "No worker is connected, and only workers remember what is revoked. Start one first."
            )
        if not replies.by_method["revoke"]:
            raise Unavailable("No worker has confirmed the revoke. One that is busy may still heed it.")
        return len(waiting)

    def close(self) -> None:
        self._observer.close()
        self._redis.close()

    def _listing(self) -> Listing:
        with self._reading:
            reading = self._observer.read()
            lost = self._observer.lost.recent(reading.now)
            with reading.cluster.lock:
                return Listing(self._redis, reading, self._observer.held, self._observer.unacked, lost)

    def _alerts_of_missing_data(self) -> list[Alert]:
        observer, messages = self._observer, []
        if observer.events.began_at is None and not observer.inspector.is_answered:
            messages.append(f"workers are unknown: Redis refuses PSUBSCRIBE {observer.events.pattern}")
        if observer.backend_fault and observer.backend and observer.backend.is_certain:
            messages.append(f"the result backend cannot be read: {observer.backend_fault}")
        backend = None if observer.backend_fault else observer.backend
        if backend and backend.is_certain and not backend.is_scanned:
            messages.append("still scanning the result backend, so some failures may be missing")
        return [*observer.bindings.scan.alerts(), *(Alert("store", "warning", None, m) for m in messages)]


def _find(listing: Listing, ids: Collection[str]) -> dict[str, Job]:
    found: dict[str, Job] = {}
    deadline = time.monotonic() + _SEARCH_LIMIT_S
    for job in (job for job_range in listing.ranges(ids) for job in job_range.scan()):
        if job:
            found.setdefault(str(job.id), job)
        if len(found) == len(ids):
            break
        if time.monotonic() > deadline:
            raise TooLarge(
                f"Celery has no index of its tasks, and these are too many to read in {_SEARCH_LIMIT_S}s."
            )
    return found


def open_source(target: Target, settings: Settings) -> CelerySource:
    return CelerySource(target, settings)
