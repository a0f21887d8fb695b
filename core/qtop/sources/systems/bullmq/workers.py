"""Workers, from the names of their connections. They have no heartbeat, and no key lists them."""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Container, Sequence

from msgspec import Struct

from qtop.model import Queue, RunningJob, Worker
from qtop.sources.support import parsing
from qtop.sources.support.job_times import longest_running
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.clients import list_clients


class Connection(Struct):
    id: str
    queue: str
    name: str | None
    host: str
    age_s: float | None
    idle_s: float | None
    is_waiting: bool  # For a job, so it has a free slot.


def worker_connections(redis: Redis, prefix: str, known: Container[str]) -> list[Connection] | None:
    """None where the server does not list them."""
    if (clients := list_clients(redis, f" name={prefix}:")) is None:
        return None
    found: list[Connection] = []
    pairs: dict[tuple[str, str], list[Connection]] = defaultdict(list)
    for client in clients:
        label, _, name = client["name"].removeprefix(f"{prefix}:").partition(":w:")
        is_plain = label in known
        queue = label if is_plain else queue_in_label(label)
        if queue is None:
            continue
        connection = Connection(
            id=client.get("id", "?"),
            queue=queue,
            name=name or None,
            host=client.get("addr", "").rpartition(":")[0],
            age_s=parsing.number(client.get("age")),
            idle_s=parsing.number(client.get("idle")),
            is_waiting="b" in client.get("flags", ""),
        )
        (pairs[client["name"], connection.host] if is_plain else found).append(connection)
    # Python's client spells the queue plainly, and names two connections for each worker.
    for alike in pairs.values():
        found += sorted(alike, key=lambda each: not each.is_waiting)[: (len(alike) + 1) // 2]
    return found


def queue_in_label(label: str) -> str | None:
    """Node's client spells the queue in base64. Listeners add ":qe" or ":qs", which is not base64."""
    rest_of_prefix, colon, encoded = label.rpartition(":")
    try:
        queue = b64decode(encoded, validate=True).decode()
    except ValueError:
        return None
    return rest_of_prefix + colon + queue if queue and queue.isprintable() else None


def add_workers(queue: Queue, connections: Sequence[Connection], jobs: Sequence[RunningJob]) -> list[Worker]:
    """Fills in the queue's workers, and gives their rows. `jobs` are those read of its running ones."""
    held = [job for job in jobs if not job.orphaned]
    most_busy = (queue.processing or 0) - (len(jobs) - len(held))
    queue.workers = len(connections)
    # A frozen worker stops waiting as a full one does, but it holds no job.
    queue.idle_workers = max(sum(each.is_waiting for each in connections), len(connections) - most_busy)
    names = [each.name for each in connections]
    rows = []
    for each in connections:
        row = Worker(
            each.id,
            each.name or f"{each.queue}#{each.id}",
            (each.queue,),
            "active",
            last_seen_s=each.idle_s if each.is_waiting else None,
            uptime_s=each.age_s,
            hostname=each.host or None,
        )
        if len(connections) == 1 or not most_busy:
            row.active_jobs, row.jobs = most_busy, tuple(longest_running(held) or ())
        elif each.name and names.count(each.name) == 1 and len(held) == most_busy:
            own = [job for job in held if job.worker == each.name]
            row.active_jobs, row.jobs = len(own), tuple(longest_running(own) or ())
        rows.append(row)
    return rows
