"""bunqueue's HTTP routes. Several that look harmless claim or delete jobs, so every path used is here."""

import re
from typing import Any
from urllib.parse import quote

from qtop.errors import Unavailable, Unsupported
from qtop.sources.support import parsing
from qtop.sources.support.http import HttpClient, Query
from qtop.text import cut


class Api:
    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self.requests_sent = 0

    def answers_ping(self) -> bool:
        reply = parsing.record_in(self._client.request("GET", "/ping").body)
        return parsing.record(reply.get("data")).get("pong") is True

    def now(self) -> float:
        now = parsing.moment(parsing.record(self._get("/ping").get("data")).get("time"), 1000)
        if now is None:
            raise self._misshapen("/ping")
        return now

    def workers(self) -> list[Any]:
        return self._rows(parsing.record(self._get("/workers").get("data")).get("workers"), "/workers")

    def queues(self) -> dict[str, dict[str, Any]]:
        rows = map(parsing.record, self._rows(self._call("GET", "/queues/summary"), "/queues/summary"))
        return {name: row for row in rows if (name := parsing.text(row.get("name")))}

    def storage(self) -> dict[str, Any]:
        return parsing.record(self._get("/storage").get("data"))

    def totals(self) -> dict[str, Any]:
        return parsing.record(self._get("/stats").get("stats"))

    def counts(self, queue: str) -> dict[str, Any]:
        return parsing.record(self._get(f"{_queue_path(queue)}/counts").get("counts"))

    def jobs(self, queue: str, states: str, offset: int, limit: int) -> list[Any]:
        """Oldest first."""
        # Without "/list", this would claim a job.
        path = f"{_queue_path(queue)}/jobs/list"
        return self._rows(
            self._get(path, {"state": states, "offset": offset, "limit": limit}).get("jobs"), path
        )

    def dead_letters(self, queue: str, offset: int, limit: int) -> list[Any]:
        """Oldest first."""
        path = f"{_queue_path(queue)}/dlq"
        return self._rows(self._get(path, {"offset": offset, "limit": limit}).get("entries"), path)

    def job(self, job_id: str) -> Any:
        """None if there is none."""
        path = f"/jobs/{job_id}" if _goes_unchanged(job_id) else f"/jobs/custom/{_encoded(job_id)}"
        return parsing.record(self._call("GET", path, absent="Job not found")).get("job")

    def retry(self, queue: str, job_id: str) -> bool:
        # Without a jobId, or with an empty one, the server retries every dead letter.
        if not job_id:
            return False
        reply = self._call("POST", f"{_queue_path(queue)}/dlq/retry", body={"jobId": job_id})
        return parsing.count(parsing.record(reply).get("count")) == 1

    def set_paused(self, queue: str, paused: bool) -> None:
        """This creates the queue if there is none."""
        self._call("POST", f"{_queue_path(queue)}/{'pause' if paused else 'resume'}")

    def unregister(self, worker_id: str) -> bool:
        if not _goes_unchanged(worker_id):
            raise Unsupported(
                f"Cannot unregister worker {cut(worker_id, 200)}: bunqueue does not decode ids in a URL, "
                "and might remove another. It drops a silent worker by itself within about 2 minutes."
            )
        return self._call("DELETE", f"/workers/{worker_id}", absent="Worker not found") is not None

    def _get(self, path: str, query: Query | None = None) -> dict[str, Any]:
        return parsing.record(self._call("GET", path, query=query))

    def _call(
        self, method: str, path: str, *, query: Query | None = None, body: object = None, absent: str = ""
    ) -> Any:
        """The reply's JSON; or None if it is the error `absent`."""
        self.requests_sent += 1
        reply = self._client.request(method, path, query=query, body=body)
        document = parsing.document(reply.body)
        if parsing.record(document).get("ok") is False:
            reason = parsing.text(document.get("error")) or "no reason given"
            if reason == absent:
                return None
            raise Unavailable(
                f"bunqueue at {reply.sender} refused {method} {cut(path, 200)}: {cut(reason, 200)}."
            )
        if document is None or not reply.is_success:
            raise reply.unexpected(ValueError())
        return document

    def _rows(self, rows: Any, path: str) -> list[Any]:
        if not isinstance(rows, list):
            raise self._misshapen(path)
        return rows

    def _misshapen(self, path: str) -> Unavailable:
        return Unavailable(
            f"{self._client.target.label} does not answer {cut(path, 200)} as bunqueue 2 does."
        )


def is_addressable(name: str) -> bool:
    """In a path, a name of one or two dots means something else, however it is encoded."""
    return name not in ("", ".", "..")


def _goes_unchanged(name: str) -> bool:
    """Whether an id survives as a path segment that the server does not decode."""
    is_plain = re.fullmatch(r"[A-Za-z0-9._~!$&'()*+,;=:@%-]+", name) is not None
    return is_plain and is_addressable(name.lower().replace("%2e", "."))


def _encoded(name: str) -> str:
    if not is_addressable(name):
        raise Unsupported(f"bunqueue cannot be asked about '{name}' over HTTP.")
    return quote(name, safe="", errors="replace")


def _queue_path(queue: str) -> str:
    return f"/queues/{_encoded(queue)}"
