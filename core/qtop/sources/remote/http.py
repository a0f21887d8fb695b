"""An http(s) target: a qtop server or a bunqueue server, told apart by the first reply."""

from collections.abc import Sequence
from typing import Any

from qtop.config import Settings
from qtop.errors import Unavailable
from qtop.model import (
    Capabilities,
    Event,
    FailureGroup,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    Receipt,
    Snapshot,
    TaskInfo,
    WorkerReport,
)
from qtop.sources.base import Source
from qtop.sources.remote.client import NotQtop, RemoteSource
from qtop.sources.support.http import HttpClient
from qtop.targets import Target


def open_source(target: Target, settings: Settings) -> Source:
    return HttpServer(HttpClient(target))


class HttpServer(Source):
    """Stands in for whichever server is there, which may be down when qtop starts."""

    name = "the server"

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._found: Source | None = None

    @property
    def _server(self) -> Source:
        found = self._found = self._found or _identify(self._client)
        self.name, self.default_interval_ms = found.name, found.default_interval_ms
        self.is_judged, self.knows_activity = found.is_judged, found.knows_activity
        return found

    def poll(self) -> Snapshot:
        return self._server.poll()

    def capabilities(self) -> Capabilities:
        return self._server.capabilities()

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        return self._server.jobs(wanted, limit, cursor)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        return self._server.job(job_id, reveal=reveal)

    def job_ids(self, wanted: JobFilter) -> list[str]:
        return self._server.job_ids(wanted)

    def failures(self) -> list[FailureGroup]:
        return self._server.failures()

    def events(self, limit: int, search: str | None = None) -> list[Event]:
        return self._server.events(limit, search)

    def tasks(self) -> list[TaskInfo]:
        return self._server.tasks()

    def enqueue(self, requests: Sequence[JobRequest]) -> list[Receipt]:
        return self._server.enqueue(requests)

    def report_worker(self, report: WorkerReport, *, register: bool) -> bool:
        return self._server.report_worker(report, register=register)

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        return self._server.perform(action, ids, actor)

    def close(self) -> None:
        (self._found or self._client).close()


def _identify(client: HttpClient) -> Source:
    remote = RemoteSource(client)
    try:
        remote.capabilities()
    except NotQtop as stranger:
        if stranger.status not in (200, 404):
            raise
    else:
        return remote
    if not _is_pong(client.request("GET", "/ping").json()):
        raise Unavailable(
            f"{client.target.label} is neither a qtop server nor bunqueue. Check the URL's port and path."
        )
    from qtop.sources.systems.bunqueue import BunqueueSource

    return BunqueueSource(client)


def _is_pong(reply: Any) -> bool:
    match reply:
        case {"data": {"pong": True}}:
            return True
    return False
