"""BullMQ and Bull, read from their Redis keys. Not through their own classes, which write as they read."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from qtop.config import Settings
from qtop.errors import NotFound, Unavailable, require_names
from qtop.model import STATES, Ability, Capabilities, Job, Snapshot, Summary
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.health import server_alerts
from qtop.sources.support.redis.replies import server_time
from qtop.sources.support.redis.scanning import KeyScan
from qtop.sources.systems.bullmq.actions import refuse_flows, run_script
from qtop.sources.systems.bullmq.jobs import job_ranges, read_job
from qtop.sources.systems.bullmq.keys import Counts, Keys, read_counts
from qtop.sources.systems.bullmq.queues import QueueReader, unattended_alerts
from qtop.sources.systems.bullmq.workers import Connection, worker_connections
from qtop.targets import Target
from qtop.text import cut, timestamp

_ACTIONS = {
    "retry": "Each job goes to the back of its queue now. A dead one runs once more; its attempts stay "
    "spent. Jobs in a flow are refused.",
    "discard": "Each dead job is deleted for good, with its log. Jobs in other states are left alone, "
    "and those in a flow are refused.",
    "pause": "No worker takes a job from it until it is resumed. Running jobs finish.",
    "resume": "Workers take its jobs again.",
}


class _Overview(Struct):
    now: float
    names: set[str]
    connections: list[Connection] | None


class BullSource(ListingSource):
    name = "BullMQ"

    def __init__(self, target: Target, settings: Settings) -> None:
        self._label, self._limits = target.label, settings.alerts
        self._redis = Redis(target, prefix="bull")
        self._prefix = self._redis.options["prefix"].removesuffix(":")
        # Bull has no `meta` until it is paused, and neither has an `id` until its first job.
        self._scan = KeyScan(self._redis, "*:meta", "*:id", prefix=f"{self._prefix}:")
        self._reader = QueueReader(self._redis)
        self._seen: set[str] = set()  # A queue outlives its workers, and the next scan may be far off.
        self._lists_workers = True

    def capabilities(self) -> Capabilities:
        abilities: frozenset[Ability] = frozenset({"jobs", "failures"})
        return Capabilities(abilities | {"workers"} if self._lists_workers else abilities, _ACTIONS)

    def poll(self) -> Snapshot:
        overview = self._overview()
        found = self._queues(overview)
        queues, workers = self._reader.read(found, overview.connections, overview.now)
        alerts = server_alerts(self._redis) + self._scan.alerts()
        if workers is None:
            alerts += unattended_alerts(self._redis, queues, found, self._limits.not_consuming)
        return Snapshot(
            timestamp=timestamp(overview.now),
            kind="bullmq",
            summary=Summary() if workers is None else Summary.of(workers),
            workers=workers,
            queues=queues,
            alerts=alerts,
            workers_name_queues=False,  # Queues count their own workers: a row may not know if it is idle.
        )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        overview = self._overview()
        found = self._queues(overview) if queue is None else self._counts([queue], overview.now)
        return [each for counts in found for each in job_ranges(self._redis, counts, overview.now)]

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        overview = self._overview()
        for counts, own_id in self._located([job_id], overview):
            if job := read_job(self._redis, counts, own_id, overview.now):
                return job
        raise NotFound(f"No job {cut(job_id, 200)}. An id starts with its queue, as in mail:42.")

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action not in _ACTIONS:
            return super().perform(action, ids, actor)
        overview = self._overview()
        if action in ("pause", "resume"):
            overview.names.update(filter(str.isprintable, ids))  # The last scan may be older than they are.
            known = {counts.keys.queue: counts for counts in self._queues(overview)}
            require_names("queue", ids, known.keys())
            return run_script(self._redis, action, [(known[name], "") for name in ids], overview.now)
        jobs = self._located(ids, overview)
        refuse_flows(self._redis, action, jobs)
        try:
            done = run_script(self._redis, action, jobs, overview.now)
        finally:
            self._all_failures.forget()
            self._reader.retry_counts.cache.forget()
        if action == "discard" and not done:
            self.refuse_lone_job(ids[:1], STATES, "On BullMQ, only dead jobs can be discarded.")
        return done

    def close(self) -> None:
        self._redis.close()

    def _overview(self) -> _Overview:
        start = len(self._prefix) + 1
        scanned = {key[start:].rpartition(":")[0] for key in self._scan.keys()}  # noqa: SIM118 - not a dict.
        # A job's deduplication id or scheduler may itself be called "id".
        names = self._seen | {name for name in scanned if not name.endswith((":de", ":repeat"))}
        connections = worker_connections(self._redis, self._prefix, names)
        self._lists_workers = connections is not None
        [clock] = self._redis.run([("TIME",)])
        names |= {each.queue for each in connections or ()}
        return _Overview(server_time(clock), names, connections)

    def _queues(self, overview: _Overview) -> list[Counts]:
        served = {each.queue for each in overview.connections or ()}
        every = self._counts(overview.names, overview.now)
        found = [counts for counts in every if counts.exists or counts.keys.queue in served]
        self._seen = {counts.keys.queue for counts in found}
        if not found and self._scan.is_complete:
            raise Unavailable(
                f"{self._label} holds no BullMQ or Bull queues under the prefix '{self._prefix}'. "
                "Check the database number and ?prefix=."
            )
        return found

    def _counts(self, names: Collection[str], now: float) -> list[Counts]:
        return read_counts(self._redis, [Keys(self._prefix, name) for name in sorted(names)], now)

    def _located(self, ids: Sequence[str], overview: _Overview) -> list[tuple[Counts, str]]:
        """Each job's queue and its id there. Either may hold colons, so the longest known queue wins."""
        places = []
        for public_id in ids:
            queue = public_id.rpartition(":")[0]
            while queue and queue not in overview.names:
                queue = queue.rpartition(":")[0]
            if queue and public_id.isprintable():
                places.append((queue, public_id[len(queue) + 1 :]))
        found = {each.keys.queue: each for each in self._counts({queue for queue, _ in places}, overview.now)}
        return [(found[queue], own_id) for queue, own_id in places]


def open_source(target: Target, settings: Settings) -> BullSource:
    return BullSource(target, settings)
