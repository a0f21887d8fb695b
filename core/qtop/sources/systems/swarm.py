"""Helix Swarm's task queue. It counts its workers but does not list them, and forgets a task at its start."""

import time
from collections.abc import Sequence
from typing import Any

from qtop.config import Settings
from qtop.errors import BadInput, NotFound, Refused, Unavailable, Unsupported
from qtop.model import Alert, Capabilities, Job, Queue, Snapshot, State, Summary
from qtop.sources.support import parsing
from qtop.sources.support.http import HttpClient, Query
from qtop.sources.support.http_replies import Redirected, Reply, server_clock
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.job_times import dated
from qtop.sources.support.paging import ListingSource
from qtop.targets import Target
from qtop.text import cut, timestamp

_QUEUE = "swarm"
_GROUPS: dict[State, str] = {"pending": "currentTasks", "scheduled": "futureTasks"}
_CAPABILITIES = Capabilities(
    frozenset({"jobs"}),
    {
        "start_worker": "Swarm starts a worker, which takes tasks until its lifetime ends. "
        "It never runs more than its maximum.",
        "start_temporary_worker": "Swarm starts a worker that leaves when no task is due. "
        "It never runs more than its maximum.",
    },
)
_LABEL_HINT = "If Swarm serves several Perforce servers, add one's label: swarm+https://user@host/LABEL"


class SwarmSource(ListingSource):
    name = "Helix Swarm"

    def __init__(self, client: HttpClient) -> None:
        self._client = client

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        reply = self._get("/queue/status")
        status = _document(reply, "tasks", "workers")
        workers, lifetime = parsing.count(status["workers"]), parsing.text(status.get("workerLifetime")) or ""
        queue = Queue(
            _QUEUE,
            pending=parsing.count(status["tasks"]),
            scheduled=parsing.count(status.get("futureTasks")),
            workers=workers,
        )
        alerts = []
        # With tasks pending, the queue's own verdict says so.
        if workers == 0 and not queue.pending:
            alerts.append(
                Alert("no_workers", "critical", _QUEUE, f"{_QUEUE}: no workers; check its cron job")
            )
        if ping_error := status.get("pingError"):
            reason = f": {cut(ping_error, 200)}" if isinstance(ping_error, str) else ""
            alerts.append(
                Alert("store", "critical", None, f"Swarm's ping of the Perforce server fails{reason}")
            )
        return Snapshot(
            timestamp=timestamp(time.time()),
            kind="swarm",
            summary=Summary(total=workers, active=workers),
            workers=None,
            queues=[queue],
            alerts=alerts,
            max_workers=parsing.count(status.get("maxWorkers")),
            worker_lifetime_s=parsing.number(lifetime.removesuffix("s")),
        )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        return [JobRange.of(state, _QUEUE, jobs) for state, jobs in self._tasks().items()]

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        for job in (job for jobs in self._tasks().values() for job in jobs if job.id == job_id):
            return job
        raise NotFound(f"No task {cut(job_id, 200)}. Swarm forgets a task when a worker takes it.")

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action not in _CAPABILITIES.actions:
            return super().perform(action, ids, actor)
        # The reply is empty whether or not a worker started, so ask first.
        status = self.poll()
        if status.max_workers is not None and (status.summary.active or 0) >= status.max_workers:
            return 0
        reply = self._get("/queue/worker", {"retire": 1 if action == "start_temporary_worker" else None})
        if not reply.is_success:
            raise reply.unexpected()
        return 1

    def close(self) -> None:
        self._client.close()

    def _tasks(self) -> dict[State, list[Job]]:
        reply = self._get("/queue/tasks")
        if reply.status == 404:
            self.poll()  # A wrong address is a 404 too.
            raise Unsupported("This release of Helix Swarm cannot list its tasks.")
        groups, now = parsing.record(_document(reply, "tasks")["tasks"]), server_clock(reply)
        return {
            # An entry is `false` if a worker took the task while Swarm was listing it.
            state: [
                _job(name, entry, state, now)
                for name, entry in sorted(parsing.record(groups.get(group)).items())
                if isinstance(entry, dict)
            ]
            for state, group in _GROUPS.items()
        }

    def _get(self, path: str, query: Query | None = None) -> Reply:
        try:
            reply = self._client.request("GET", path, query=query)
        except Redirected as error:
            raise Unavailable(f"{error} {_LABEL_HINT}") from None
        if reply.status == 403:
            raise Refused(f"{reply.sender} does not let this user see {path} (HTTP 403). Log in as an admin.")
        return reply


def open_source(target: Target, settings: Settings) -> SwarmSource:
    client = HttpClient(target, target.address.removeprefix("swarm+"), auth="basic")
    if not client.user:
        client.close()
        raise BadInput(f"{target.label} names no user. Swarm needs one: swarm+https://USER@host")
    return SwarmSource(client)


def _document(reply: Reply, *required: str) -> dict[str, Any]:
    document = parsing.document(reply.body)
    if document is None or not reply.is_success:
        raise reply.unexpected(ValueError())
    if not parsing.record(document).keys() >= set(required):
        raise Unavailable(
            f"{reply.sender} does not answer as Helix Swarm does. Check the URL's port and path."
        )
    return dict(document)


def _job(name: str, entry: dict[str, Any], state: State, now: float) -> Job:
    subject, data = entry.get("id"), entry.get("data")
    job = Job(
        id=name,
        task=parsing.text(entry.get("type")) or "?",
        args=[] if subject is None else [subject],
        kwargs=parsing.record(data),
        queue=_QUEUE,
        state=state,
    )
    if data and not job.kwargs:
        job.args.append(data)
    return dated(job, now, due=parsing.moment(entry.get("time")))
