"""bunqueue's workers, queues and jobs as qtop's. The server stores whatever a client sends, of any type."""

from itertools import pairwise
from typing import Any

from qtop.model import Job, Queue, State, Worker, total
from qtop.sources import loose
from qtop.sources.job_times import dated

_STATES: dict[str | None, State] = {
    "active": "processing",
    "completed": "processed",
    "failed": "dead",  # A job that awaits a retry is "delayed".
    "delayed": "scheduled",
    "waiting-children": "scheduled",
}


def worker(value: Any, now: float) -> Worker:
    row = loose.record(value)
    worker_id, queues = loose.text(row.get("id")) or "?", row.get("queues")
    names = map(loose.text, queues if isinstance(queues, list) else [queues])
    hostname, registered = loose.text(row.get("hostname")), _moment(row, "registeredAt")
    return Worker(
        worker_id,
        loose.text(row.get("name")) or worker_id,
        tuple(dict.fromkeys(filter(None, names))),
        "active" if row.get("status") == "active" else "stale",
        active_jobs=loose.count(row.get("activeJobs")),
        processed=loose.count(row.get("processedJobs")),
        failed=loose.count(row.get("failedJobs")),
        last_seen_s=loose.since(_moment(row, "lastSeen"), now),
        uptime_s=loose.since(registered, now),
        concurrency=loose.count(row.get("concurrency")),
        hostname=None if hostname == "unknown" else hostname,
        pid=loose.count(row.get("pid")) or None,
        registered_at=loose.iso(registered),
    )


def queue(name: str, row: dict[str, Any]) -> Queue:
    counts = loose.record(row.get("counts"))
    return Queue(
        name,
        paused=row["paused"] if isinstance(row.get("paused"), bool) else None,
        pending=total([loose.count(counts.get("waiting")), loose.count(counts.get("prioritized"))]),
        scheduled=loose.count(counts.get("delayed")),
        processing=loose.count(counts.get("active")),
        processed=loose.count(counts.get("completed")),
        dead=loose.count(counts.get("failed")),
    )


def unused_queue(name: str) -> Queue:
    """One that has workers, but that the server does not list until it has had a job."""
    return Queue(name, paused=False, pending=0, scheduled=0, processing=0, processed=0, dead=0)


def job(value: Any, now: float, state: State | None = None) -> Job | None:
    row = loose.record(value)
    if not (job_id := loose.text(row.get("id"))):
        return None
    state = state or _STATES.get(loose.text(row.get("state")), "pending")
    steps = [loose.record(step) for step in loose.items(row.get("timeline"))]
    failure = loose.record(next((step for step in reversed(steps) if step.get("state") == "failed"), None))
    error = loose.text(row.get("failedReason")) or loose.text(failure.get("error"))
    data, attempts = row.get("data"), loose.count(row.get("attempts"))
    found = Job(
        id=job_id,
        task=loose.text(row.get("name")) or "default",
        args=[] if data is None or isinstance(data, dict) else [data],
        kwargs=loose.record(data),
        queue=loose.text(row.get("queue")) or "?",
        state=state,
        # bunqueue counts only the attempts that failed.
        attempts=None if attempts is None else attempts + (state in ("processing", "processed")),
        max_attempts=loose.count(row.get("maxAttempts")),
        error=None if state == "processed" else error,
        output="\n".join(filter(None, map(loose.text, loose.items(row.get("stacktrace"))))) or None,
        priority=row["priority"] if type(row.get("priority")) is int else None,
    )
    created, started = _moment(row, "createdAt"), _moment(row, "startedAt")
    ended = _moment(row, "completedAt") or _moment(failure, "timestamp")
    return dated(found, now, created=created, due=_due(row, steps), started=started, ended=ended)


def dead_letter(value: Any, now: float) -> Job | None:
    entry = loose.record(value)
    # A job that stalled or timed out has no error of its own, only the entry's reason.
    ending = {
        "failedReason": entry.get("error") or entry.get("reason"),
        "completedAt": entry.get("enteredAt"),
    }
    return job(loose.record(entry.get("job")) | ending, now, "dead")


def timeout_s(value: Any) -> float | None:
    milliseconds = loose.number(loose.record(value).get("timeout"))
    return milliseconds and milliseconds / 1000


def _due(row: dict[str, Any], steps: list[dict[str, Any]]) -> float | None:
    """A job that waited for others keeps its first `runAt`, though no worker could take it then."""
    releases = (after for before, after in pairwise(steps) if before.get("state") == "waiting-children")
    moments = (_moment(row, "runAt"), *(_moment(step, "timestamp") for step in releases))
    return max(filter(None, moments), default=None)


def _moment(row: dict[str, Any], key: str) -> float | None:
    return loose.moment(row.get(key), 1000)
