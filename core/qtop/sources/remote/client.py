"""Another qtop, through its API. Every command and key works as it does on that host."""

import time
from collections.abc import Collection, Sequence
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import asdict

from qtop.actions import ACTIONS, Outcome
from qtop.errors import Unavailable
from qtop.model import (
    VERDICTS,
    Ability,
    AckRequest,
    Alert,
    AlertSpan,
    Capabilities,
    Event,
    EventFilter,
    FailureGroup,
    History,
    HistoryFilter,
    HistoryRow,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    JudgedSnapshot,
    Output,
    Receipt,
    Series,
    Status,
    TaskInfo,
    Trend,
)
from qtop.sources.base import Source
from qtop.sources.remote.checking import invalid_field
from qtop.sources.remote.protocol import (
    API,
    API_HEADER,
    ERRORS,
    LARGEST_PAGE,
    ActionRequest,
    ErrorBody,
    ServedCapabilities,
)
from qtop.sources.support.http import HttpClient, Query
from qtop.sources.support.http_replies import Reply
from qtop.text import clean

T = TypeVar("T")

_LONG_TIMEOUT_S = 60  # For a search or a bulk action, which can take far longer than a poll.
_NAMES_IN_A_URL = 30


class NotQtop(Unavailable):
    """Something else answered."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(*reply.unexpected().args)
        self.status = reply.status


class RemoteSource(Source):
    name = "a qtop server"
    keeps_history = True

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._capabilities: Capabilities | None = None
        self._may_have_restarted = False
        self._asked_at = self._answered_at = 0.0  # This client's last poll.
        self._changed_at = 0.0  # Its last action or enqueue.

    def poll(self) -> JudgedSnapshot:
        needs_capabilities = self._capabilities is None or self._may_have_restarted
        self._may_have_restarted = True
        # Accept any poll newer than this client's last one, so that many clients share each poll.
        now = time.monotonic()
        max_age_s = now - self._answered_at if self._asked_at > self._changed_at else 0
        reply = self._client.request("GET", f"{API}/snapshot", query={"max_age_s": f"{max_age_s:.3f}"})
        snapshot = _snapshot_in(reply)
        self._asked_at, self._answered_at = now, time.monotonic()
        if needs_capabilities:
            self._fetch_capabilities()
        self._may_have_restarted = False
        return snapshot

    def capabilities(self) -> Capabilities:
        return self._capabilities or self._fetch_capabilities()

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        paging = {"limit": min(limit, LARGEST_PAGE), "cursor": cursor}
        return self._get("jobs", JobPage, _query(wanted) | paging)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        return self._get("job", Job, {"id": job_id, "reveal": int(reveal)})

    def job_ids(self, wanted: JobFilter) -> list[str]:
        return self._get("job-ids", list[str], _query(wanted))

    def failures(self) -> list[FailureGroup]:
        return self._get("failures", list[FailureGroup])

    def events(self, limit: int, wanted: EventFilter) -> list[Event]:
        return self._get("events", list[Event], {"limit": limit, **asdict(wanted)})

    def output(self, job_id: str, attempt: int | None, cursor: str | None, *, reveal: bool) -> Output:
        if "history" not in self.capabilities().abilities:  # A server of release 0.1.
            return super().output(job_id, attempt, cursor, reveal=reveal)
        query = {"id": job_id, "attempt": attempt, "cursor": cursor, "reveal": int(reveal)}
        return self._get("output", Output, query)

    def history(self, wanted: HistoryFilter) -> History:
        if "history" not in self.capabilities().abilities:
            return super().history(wanted)
        return self._get("history", History, asdict(wanted))

    def trends(self, by: Series, names: Sequence[str], span_s: int, rows: int) -> dict[str, list[HistoryRow]]:
        found: dict[str, list[HistoryRow]] = {}
        for start in range(0, len(names), _NAMES_IN_A_URL):
            query = {
                "by": by,
                "name": tuple(names[start : start + _NAMES_IN_A_URL]),
                "span_s": span_s,
                "rows": rows,
            }
            found |= self._get("trends", dict[str, list[HistoryRow]], query)
        return found

    def alert_spans(self, limit: int) -> list[AlertSpan]:
        return self._get("alerts", list[AlertSpan], {"limit": limit})

    def acknowledge(self, request: AckRequest, snapshot: JudgedSnapshot) -> None:
        self._post("ack", list[Alert], request)

    def tasks(self) -> list[TaskInfo]:
        return self._get("tasks", list[TaskInfo])

    def enqueue(self, requests: Sequence[JobRequest]) -> list[Receipt]:
        return self._post("jobs", list[Receipt], list(requests))

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        return self._post(f"actions/{action}", Outcome, ActionRequest(list(ids), actor)).done

    def close(self) -> None:
        self._client.close()

    def _fetch_capabilities(self) -> Capabilities:
        served = _parsed(self._client.request("GET", f"{API}/offer"), ServedCapabilities)
        self.name, self.default_interval_ms = clean(served.system, 100), served.interval_ms
        self._capabilities = Capabilities(
            frozenset(each for each in get_args(Ability) if each in served.abilities),
            {name: consequence for name, consequence in served.actions.items() if name in ACTIONS},
        )
        return self._capabilities

    def _get(self, route: str, shape: type[T], query: Query | None = None) -> T:
        reply = self._client.request("GET", f"{API}/{route}", query=query, timeout_s=_LONG_TIMEOUT_S)
        return _parsed(reply, shape)

    def _post(self, route: str, shape: type[T], body: object) -> T:
        try:
            reply = self._client.request("POST", f"{API}/{route}", body=body, timeout_s=_LONG_TIMEOUT_S)
        finally:
            self._changed_at = time.monotonic()
        return _parsed(reply, shape)


def _query(wanted: JobFilter) -> dict[str, Any]:
    fields = asdict(wanted)
    return {"state": fields.pop("states"), **fields}


def _snapshot_in(reply: Reply) -> JudgedSnapshot:
    try:
        return _parsed(reply, JudgedSnapshot)
    except Unavailable as refusal:
        if not reply.is_success or isinstance(refusal, NotQtop):
            raise
        try:
            return _checked(msgspec.convert(_in_known_words(reply.json()), JudgedSnapshot), reply)
        except (msgspec.ValidationError, LookupError, TypeError, AttributeError):
            raise refusal from None


def _in_known_words(snapshot: Any) -> Any:
    """A newer server's snapshot, with each word that this qtop lacks replaced. Trouble never becomes "ok"."""

    def keep_known(record: Any, key: str, known: Collection[object], otherwise: str | None) -> None:
        if record.get(key) not in known:
            record[key] = otherwise

    keep_known(snapshot, "status", get_args(Status), "critical")
    for alert in snapshot.get("alerts", ()):
        severity = "critical" if snapshot["status"] == "critical" else "warning"
        keep_known(alert, "severity", ("warning", "critical"), severity)
    for queue in snapshot["queues"]:
        keep_known(queue, "verdict", VERDICTS, "unknown")
        keep_known(queue, "trend", get_args(Trend), None)
    for worker in snapshot["workers"] or ():
        keep_known(worker, "status", ("active", "stale"), "active")  # So that it is not cleared as stale.
    return snapshot


def _checked(value: T, reply: Reply) -> T:
    if field := invalid_field([value]):
        raise Unavailable(f"{reply.sender} sent JSON with an impossible value for '{field}'.")
    return value


def _parsed(reply: Reply, shape: type[T]) -> T:
    """The reply's value, or the very error that the server's monitor raised."""
    if API_HEADER not in reply.headers:
        raise NotQtop(reply)
    if reply.is_success:
        return _checked(reply.json(shape), reply)
    raise ERRORS.get(reply.status, Unavailable)(clean(reply.json(ErrorBody).error))
