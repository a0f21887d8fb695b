"""bunqueue's workers, queues and jobs as qtop's. The server stores whatever a client sends, of any type."""

from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from qtop.model import Job, Queue, RunningJob, State, Worker, total
from qtop.sources.support import parsing
from qtop.sources.support.job_times import dated, running_job

_STATES: dict[str | None, State] = {
    "active": "processing",
    "completed": "processed",
    "failed": "dead",  # A job that awaits a retry is "delayed".
    "delayed": "scheduled",
    "waiting-children": "scheduled",
}


def worker(value: Any, now: float) -> Worker:
    row = parsing.record(value)
    worker_id, queues = parsing.text(row.get("id")) or "?", row.get("queues")
    names = map(parsing.text, queues if isinstance(queues, list) else [queues])
    hostname, registered = parsing.text(row.get("hostname")), _moment(row, "registeredAt")
    return Worker(
        worker_id,
        parsing.text(row.get("name")) or worker_id,
        tuple(dict.fromkeys(filter(None, names))),
        "active" if row.get("status") == "active" else "stale",
        active_jobs=parsing.count(row.get("activeJobs")),
        processed=parsing.count(row.get("processedJobs")),
        failed=parsing.count(row.get("failedJobs")),
        last_seen_s=parsing.since(_moment(row, "lastSeen"), now),
        uptime_s=parsing.since(registered, now),
        concurrency=parsing.count(row.get("concurrency")),
        hostname=None if hostname == "unknown" else hostname,
        pid=parsing.count(row.get("pid")) or None,
        registered_at=parsing.iso(registered),
    )


def queue(name: str, row: dict[str, Any]) -> Queue:
    counts = parsing.record(row.get("counts"))
    return Queue(
        name,
        paused=row["paused"] if isinstance(row.get("paused"), bool) else None,
        pending=total([parsing.count(counts.get("waiting")), parsing.count(counts.get("prioritized"))]),
        scheduled=parsing.count(counts.get("delayed")),
        processing=parsing.count(counts.get("active")),
        processed=parsing.count(counts.get("completed")),
        dead=parsing.count(counts.get("failed")),
    )


def unused_queue(name: str) -> Queue:
    """One that has workers, but that the server does not list until it has had a job."""
    return Queue(name, paused=False, pending=0, scheduled=0, processing=0, processed=0, dead=0)


def job(value: Any, now: float, state: State | None = None) -> Job | None:
    row = parsing.record(value)
    if not (job_id := parsing.text(row.get("id"))):
        return None
    state = state or _STATES.get(parsing.text(row.get("state")), "pending")
    steps = [parsing.record(step) for step in parsing.items(row.get("timeline"))]
    failure = parsing.record(next((step for step in reversed(steps) if step.get("state") == "failed"), None))
    error = parsing.text(row.get("failedReason")) or parsing.text(failure.get("error"))
    data, attempts = row.get("data"), parsing.count(row.get("attempts"))
    found = Job(
        id=job_id,
        task=parsing.text(row.get("name")) or "default",
        args=[] if data is None or isinstance(data, dict) else [data],
        kwargs=parsing.record(data),
        queue=parsing.text(row.get("queue")) or "?",
        state=state,
        # bunqueue counts only the attempts that failed.
        attempts=None if attempts is None else attempts + (state in ("processing", "processed")),
        max_attempts=parsing.count(row.get("maxAttempts")),
        error=None if state == "processed" else error,
        output="\n".join(filter(None, map(parsing.text, parsing.items(row.get("stacktrace"))))) or None,
        priority=row["priority"] if type(row.get("priority")) is int else None,
    )
    created, started = _moment(row, "createdAt"), _moment(row, "startedAt")
    ended = _moment(row, "completedAt") or _moment(failure, "timestamp")
    return dated(found, now, created=created, due=_due(row, steps), started=started, ended=ended)


def dead_letter(value: Any, now: float) -> Job | None:
    entry = parsing.record(value)
    # A job that stalled or timed out has no error of its own, only the entry's reason.
    ending = {
        "failedReason": entry.get("error") or entry.get("reason"),
        "completedAt": entry.get("enteredAt"),
    }
    return job(parsing.record(entry.get("job")) | ending, now, "dead")


def awaiting_retry(value: Any, now: float) -> Job | None:
    """A delayed job that has failed, aged from that failure."""
    found = job(value, now, "dead")
    return replace(found, state="failed") if found and found.attempts else None


def running(value: Any, now: float) -> RunningJob | None:
    """None if its start is unknown."""
    found, timeout_ms = job(value, now, "processing"), parsing.number(parsing.record(value).get("timeout"))
    return running_job(found, timeout_ms and timeout_ms / 1000) if found else None


def _due(row: dict[str, Any], steps: list[dict[str, Any]]) -> float | None:
    """A job that waited for others keeps its first `runAt`, though no worker could take it then."""
    releases = (after for before, after in pairwise(steps) if before.get("state") == "waiting-children")
    moments = (_moment(row, "runAt"), *(_moment(step, "timestamp") for step in releases))
    return max(filter(None, moments), default=None)


def _moment(row: dict[str, Any], key: str) -> float | None:
    return parsing.moment(row.get(key), 1000)
