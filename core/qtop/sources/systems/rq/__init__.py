"""RQ, read from its Redis keys. Not through its own classes: counting with them fails and retries jobs."""

from collections.abc import Sequence

from qtop.config import Settings
from qtop.errors import NotFound, Unavailable
from qtop.model import Capabilities, Job, Queue, Snapshot, Summary
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.health import server_alerts
from qtop.sources.support.retries import add_retry_evidence
from qtop.sources.systems.rq.jobs import read_jobs
from qtop.sources.systems.rq.keys import Keys, Overview, read_overview
from qtop.sources.systems.rq.queues import read_queues
from qtop.sources.systems.rq.registries import QueueRegistries, job_range, read_ranges
from qtop.sources.systems.rq.retries import read_retries
from qtop.sources.systems.rq.workers import (
    add_running_jobs,
    count_workers,
    read_unlisted_workers,
    read_workers,
    unregister,
)
from qtop.targets import Target
from qtop.text import cut, timestamp

_CAPABILITIES = Capabilities(
    frozenset({"workers", "jobs", "failures"}),
    {
        "unregister": "Removes a stale worker from RQ's lists; its jobs stay as they are. "
        "A worker that RQ still holds to be alive is refused."
    },
)


class RqSource(ListingSource):
    name = "RQ"

    def __init__(self, target: Target) -> None:
        self._label = target.label
        self._redis = Redis(target, prefix="rq")
        self._keys = Keys(self._redis.options["prefix"].removesuffix(":"))
        self._top_failures = TopFailures()

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        redis, keys, overview = self._redis, self._keys, self._overview()
        workers = read_workers(redis, keys, overview, overview.workers)
        live_queues = {worker.queues for worker in workers.rows if worker.status == "active"}
        served = {name for names in live_queues for name in names}
        found = read_queues(redis, keys, overview, served)
        queues = found.rows
        unserved = [
            queue
            for queue in queues
            if queue.name not in served and (queue.pending or queue.scheduled or queue.processing)
        ]
        if unserved:
            unlisted = read_unlisted_workers(redis, keys, overview, unserved)
            workers.rows += unlisted.rows
            workers.idle |= unlisted.idle
        count_workers(queues, workers)
        add_running_jobs(workers, found.running)

        def dead_range(queue: Queue) -> JobRange:
            failed = QueueRegistries.of(keys, queue.name).failed
            return job_range(redis, keys, failed, queue.dead or 0, overview.now)

        self._top_failures.fill_in(queues, dead_range)
        retries = read_retries(redis, keys, [queue.name for queue in queues if queue.scheduled], overview.now)
        for queue in (queue for queue in queues if queue.name in retries):
            add_retry_evidence(queue, retries[queue.name])
        return Snapshot(
            timestamp=timestamp(overview.now),
            kind="rq",
            summary=Summary.of(workers.rows),
            workers=workers.rows,
            queues=queues,
            alerts=server_alerts(redis),
        )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        overview = self._overview()
        return read_ranges(self._redis, self._keys, overview, overview.queues if queue is None else [queue])

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        [job] = read_jobs(self._redis, self._keys, [job_id], self._overview().now)
        if job is None:
            raise NotFound(f"No job {cut(job_id, 200)}. RQ deletes a job when its result expires.")
        return job

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action != "unregister":
            return super().perform(action, ids, actor)
        return unregister(self._redis, self._keys, self._overview(), ids)

    def close(self) -> None:
        self._redis.close()

    def _overview(self) -> Overview:
        overview = read_overview(self._redis, self._keys)
        if overview.is_empty:
            raise Unavailable(
                f"{self._label} holds no RQ queues or workers under the prefix '{self._keys.prefix}'. "
                "Check the database number and ?prefix=, or start a worker."
            )
        return overview


def open_source(target: Target, settings: Settings) -> RqSource:
    return RqSource(target)
