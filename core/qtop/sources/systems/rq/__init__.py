"""RQ, read from its Redis keys. Not through its own classes: counting with them fails and retries jobs."""

from collections.abc import Sequence

from qtop.config import Settings
from qtop.errors import NotFound, Refused, Unavailable
from qtop.model import Capabilities, Job, Snapshot, Summary
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.job_ranges import Shelf
from qtop.sources.support.paging import ListingSource
from qtop.sources.systems.rq.connection import Redis
from qtop.sources.systems.rq.jobs import read_jobs
from qtop.sources.systems.rq.keys import Keys, Overview, read_overview
from qtop.sources.systems.rq.queues import dead_shelf, read_queues, read_shelves
from qtop.sources.systems.rq.workers import read_workers
from qtop.targets import Target
from qtop.text import cut, timestamp

_CAPABILITIES = Capabilities(
    frozenset({"workers", "jobs", "failures"}),
    {
        "unregister": "Removes a stale worker from RQ's lists; its jobs stay as they are. "
        "A worker that RQ still holds to be alive is refused."
    },
)

# KEYS: the worker, the set of all workers, then each queue's set. A worker may be reborn under its name.
_UNREGISTER = """
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
for i = 3, #KEYS do redis.call('SREM', KEYS[i], KEYS[1]) end
return redis.call('SREM', KEYS[2], KEYS[1])
"""


class RqSource(ListingSource):
    name = "RQ"

    def __init__(self, target: Target) -> None:
        self._label = target.label
        self._redis = Redis(target)
        self._keys = Keys(self._redis.prefix)
        self._top_failures = TopFailures()

    def detect(self) -> bool:
        overview = read_overview(self._redis, self._keys)
        return bool(overview.queues or overview.workers)

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        overview = self._overview()
        workers, staff = read_workers(self._redis, self._keys, overview)
        queues = read_queues(self._redis, self._keys, overview, staff)
        self._top_failures.fill_in(
            queues,
            lambda queue: dead_shelf(self._redis, self._keys, queue.name, queue.dead or 0, overview.now),
        )
        return Snapshot(
            timestamp=timestamp(overview.now),
            kind="rq",
            summary=Summary.of(workers),
            workers=workers,
            queues=queues,
        )

    def shelves(self, queue: str | None) -> list[Shelf]:
        overview = self._overview()
        return read_shelves(self._redis, self._keys, overview, overview.queues if queue is None else [queue])

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        [job] = read_jobs(self._redis, self._keys, [job_id], self._overview().now)
        if job is None:
            raise NotFound(f"No job {cut(job_id, 200)}. RQ deletes a job when its result expires.")
        return job

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action != "unregister":
            return super().perform(action, ids, actor)
        workers = [self._keys.worker(name) for name in ids]
        listed = self._redis.ask([("SISMEMBER", self._keys.workers, worker) for worker in workers])
        lifetimes = self._redis.ask([("TTL", worker) for worker in workers])
        for name, is_listed, seconds in zip(ids, listed, lifetimes, strict=True):
            if is_listed and seconds != -2:
                wait = f" If it has died, it turns stale within {seconds}s." if seconds > 0 else ""
                raise Refused(f"RQ holds worker {cut(name, 200)} to be alive, so it stays.{wait}")
        sets = [self._keys.workers, *map(self._keys.listeners, self._overview().queues)]
        removed = self._redis.ask([("EVAL", _UNREGISTER, 1 + len(sets), worker, *sets) for worker in workers])
        return removed.count(1)

    def close(self) -> None:
        self._redis.close()

    def _overview(self) -> Overview:
        overview = read_overview(self._redis, self._keys)
        if not overview.queues and not overview.workers:
            raise Unavailable(
                f"{self._label} holds no RQ queues or workers under the prefix '{self._keys.prefix}'. "
                "Check the database number and ?prefix=, or start a worker."
            )
        return overview


def open_source(target: Target, settings: Settings) -> RqSource:
    return RqSource(target)
