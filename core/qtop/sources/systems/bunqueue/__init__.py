"""A bunqueue server, through its HTTP API."""

from collections import Counter
from collections.abc import Iterator, Sequence

from qtop.config import Settings
from qtop.errors import NotFound, QtopError, suggestion
from qtop.model import Alert, Capabilities, Job, Queue, Snapshot, Summary, Worker
from qtop.sources.support import parsing
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.http import HttpClient
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from qtop.sources.systems.bunqueue import rows
from qtop.sources.systems.bunqueue.api import Api, is_addressable
from qtop.sources.systems.bunqueue.evidence import QueueEvidence
from qtop.sources.systems.bunqueue.ranges import LISTED_STATES, job_range
from qtop.targets import Target
from qtop.text import cut, plural, timestamp

# No discard: the only way to delete a dead letter deletes them all.
_CAPABILITIES = Capabilities(
    frozenset({"workers", "jobs", "failures"}),
    {
        "unregister": "This only hides the worker. A running one goes on taking jobs, "
        "and does not come back to the list until it reconnects.",
        "retry": "The chosen dead letters go back to their queues and run again. No other job is touched.",
        "pause": "Workers get no more jobs from it until it is resumed. Running jobs finish.",
        "resume": "Workers get its jobs again.",
    },
)


class BunqueueSource(ListingSource):
    name = "bunqueue"

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._api = Api(client)
        self._evidence = QueueEvidence(self._api)
        self._top_failures = TopFailures()

    def detect(self) -> bool:
        return self._api.answers_ping()

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        now = self._api.now()
        workers = self._workers(now)
        queues = self._queues(workers)
        _count_workers(queues, workers)
        reachable = [queue for queue in queues if is_addressable(queue.name)]
        self._top_failures.fill_in(reachable, lambda queue: job_range(self._api, queue, "dead", now))
        self._evidence.fill_in(reachable, now)
        return Snapshot(
            timestamp=timestamp(now),
            kind="bunqueue",
            summary=Summary.of(workers),
            workers=workers,
            queues=queues,
            alerts=self._storage_alerts(),
        )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        now = self._api.now()
        queues = (each for each in self._queues([]) if is_addressable(each.name))
        return [job_range(self._api, each, state, now) for each in queues for state in LISTED_STATES]

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        job = rows.job(self._api.job(job_id), self._api.now())
        if job is None:
            raise NotFound(f"No job {cut(job_id, 200)}.")
        return job

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action == "unregister":
            steps: Iterator[bool] = map(self._api.unregister, ids)
        elif action == "retry":
            steps = (self._api.retry(queue, job_id) for job_id, queue in self._dead_among(ids).items())
        elif action in ("pause", "resume"):
            steps = self._set_paused(ids, action == "pause")
        else:
            return super().perform(action, ids, actor)
        done = 0
        try:
            for took_effect in steps:
                done += took_effect
        except QtopError as error:
            if not done:
                raise
            raise type(error)(f"Stopped after {done:,} of {plural(len(ids), 'id')}. {error}") from None
        finally:
            self._all_failures.forget()
        return done

    def close(self) -> None:
        self._client.close()

    def _workers(self, now: float) -> list[Worker]:
        return [rows.worker(row, now) for row in self._api.workers()]

    def _queues(self, workers: list[Worker]) -> list[Queue]:
        listed = self._api.queues()
        unused = {name for worker in workers for name in worker.queues} - listed.keys()
        return [rows.queue(name, row) for name, row in listed.items()] + [
            *map(rows.unused_queue, sorted(unused))
        ]

    def _storage_alerts(self) -> list[Alert]:
        storage = self._api.storage()
        problem = (
            "its disk is full" if storage.get("diskFull") is True else parsing.text(storage.get("error"))
        )
        return (
            [Alert("store", "critical", None, f"bunqueue cannot save jobs: {cut(problem, 200)}")]
            if problem
            else []
        )

    def _dead_among(self, ids: Sequence[str]) -> dict[str, str]:
        """The queue of each of these jobs that is a dead letter."""
        wanted, found = set(ids), {}
        for dead in (each for each in self.job_ranges(None) if each.state == "dead"):
            for job in dead.scan():
                if job and job.id in wanted:
                    found[str(job.id)] = job.queue
                    if len(found) == len(wanted):
                        return found
        return found

    def _set_paused(self, names: Sequence[str], paused: bool) -> Iterator[bool]:
        # The server would create a mistyped queue, and keep it for good.
        known = {queue.name: queue for queue in self._queues(self._workers(self._api.now()))}
        for name in names:
            if name not in known:
                raise NotFound(f"No queue named '{cut(name, 200)}'.{suggestion(name, known)}")
        for name in names:
            if known[name].paused is not paused:
                self._api.set_paused(name, paused)
                yield True


def open_source(target: Target, settings: Settings) -> BunqueueSource:
    return BunqueueSource(HttpClient(target))


def _count_workers(queues: list[Queue], workers: list[Worker]) -> None:
    live = Counter(name for worker in workers if worker.status == "active" for name in worker.queues)
    free = Counter(
        name
        for worker in workers
        if worker.status == "active" and not worker.active_jobs
        for name in worker.queues
    )
    for queue in queues:
        queue.workers = live[queue.name]
        # A worker's own count is up to ten seconds old. The queue's is fresh, but names no worker.
        if queue.processing is not None:
            queue.idle_workers = min(free[queue.name], max(0, queue.workers - queue.processing))
