"""A bunqueue server, through its HTTP API."""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nlargest

from qtop.config import Settings
from qtop.errors import NotFound, QtopError, suggestion
from qtop.model import Alert, Capabilities, Job, Queue, Snapshot, State, Summary, Worker
from qtop.sources.support import parsing
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.http import HttpClient
from qtop.sources.support.job_ranges import Shelf
from qtop.sources.support.job_times import longest_running, longest_wait
from qtop.sources.support.paging import ListingSource
from qtop.sources.systems.bunqueue import rows
from qtop.sources.systems.bunqueue.api import Api, is_addressable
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
_LISTED_AS: dict[State, str] = {
    "pending": "waiting,prioritized,paused",
    "scheduled": "delayed",
    "processing": "active",
    "processed": "completed",
}
# A closer look costs requests, out of an allowance that all of the server's HTTP clients share.
_EXAMINED_QUEUES = 10
_HEAD = 5
_TIMED_RUNNING = 100


class BunqueueSource(ListingSource):
    name = "bunqueue"

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._api = Api(client)
        self._top_failures = TopFailures()

    def detect(self) -> bool:
        return self._api.answers_ping()

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        now = self._api.now()
        workers = self._workers(now)
        queues = self._queues(workers)
        _staff(queues, workers)
        reachable = [queue for queue in queues if is_addressable(queue.name)]
        has_dependents = parsing.count(self._api.totals().get("waiting-children"))
        for queue in nlargest(_EXAMINED_QUEUES, reachable, key=_urgency):
            self._examine(queue, now)
            if has_dependents and (
                found := parsing.count(self._api.counts(queue.name).get("waiting-children"))
            ):
                queue.other_states = {"waiting-children": found}
        self._top_failures.fill_in(reachable, lambda queue: self._shelf(queue, "dead", now))
        return Snapshot(
            timestamp=timestamp(now),
            kind="bunqueue",
            summary=Summary.of(workers),
            workers=workers,
            queues=queues,
            alerts=self._storage_alerts(),
        )

    def shelves(self, queue: str | None) -> list[Shelf]:
        now = self._api.now()
        states: tuple[State, ...] = (*_LISTED_AS, "dead")
        queues = (each for each in self._queues([]) if is_addressable(each.name))
        return [self._shelf(each, state, now) for each in queues for state in states]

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

    def _examine(self, queue: Queue, now: float) -> None:
        """Add the evidence that only its jobs can give."""
        if queue.pending:
            queue.oldest_wait_s = longest_wait(self._shelf(queue, "pending", now).read(0, _HEAD))
        if queue.processing and queue.processing <= _TIMED_RUNNING:
            active = self._api.jobs(queue.name, _LISTED_AS["processing"], 0, _TIMED_RUNNING)
            timed = [
                (job, rows.timeout_s(row)) for row in active if (job := rows.job(row, now, "processing"))
            ]
            queue.running = longest_running(timed)
            queue.last_start_s = min((job.age_s for job, _ in timed if job.age_s is not None), default=None)
        if queue.pending and queue.idle_workers and queue.processed:
            # Workers that wait on a rate limit look just like workers that take nothing.
            ended = self._shelf(queue, "processed", now).read(0, 1)
            queue.last_end_s = next((job.age_s for job in ended if job), None)

    def _shelf(self, queue: Queue, state: State, now: float) -> Shelf:
        size: int = getattr(queue, state) or 0

        def read(start: int, count: int) -> list[Job | None]:
            from_end = max(0, size - start - count)
            if state == "dead":
                return [
                    rows.dead_letter(row, now)
                    for row in self._api.dead_letters(queue.name, from_end, count)[::-1]
                ]
            offset, step = (from_end, -1) if state == "processed" else (start, 1)
            listed = self._api.jobs(queue.name, _LISTED_AS[state], offset, count)
            return [rows.job(row, now, state) for row in listed[::step]]

        return Shelf(state, queue.name, size, read)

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
        for shelf in (shelf for shelf in self.shelves(None) if shelf.state == "dead"):
            for _, job in shelf.scan():
                if job and job.id in wanted:
                    found[str(job.id)] = job.queue
                    if len(found) == len(wanted):
                        return found
        return found

    def _set_paused(self, names: Sequence[str], paused: bool) -> Iterator[bool]:
        # The server would create a mistyped queue, and keep it for good.
        known = {queue.name for queue in self._queues(self._workers(self._api.now()))}
        for name in (name for name in names if name not in known):
            raise NotFound(f"No queue named '{cut(name, 200)}'.{suggestion(name, known)}")
        for name in names:
            self._api.set_paused(name, paused)
            yield True


def open_source(target: Target, settings: Settings) -> BunqueueSource:
    return BunqueueSource(HttpClient(target))


def _staff(queues: list[Queue], workers: list[Worker]) -> None:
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


def _urgency(queue: Queue) -> tuple[int, str]:
    return (queue.pending or 0) + (queue.processing or 0), queue.name
