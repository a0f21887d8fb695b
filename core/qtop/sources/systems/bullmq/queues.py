"""Puts together each queue's facts, and its workers' rows."""

from collections import defaultdict
from collections.abc import Sequence

from qtop.model import Alert, Queue, Worker, least
from qtop.sources.support import parsing
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.job_times import longest_running
from qtop.sources.support.redis import Redis
from qtop.sources.support.retries import add_retry_evidence
from qtop.sources.systems.bullmq.activity import Endings, read_endings, read_kept_activity
from qtop.sources.systems.bullmq.delayed import RetryCounts
from qtop.sources.systems.bullmq.events import EventCounts, Events
from qtop.sources.systems.bullmq.jobs import dead_range
from qtop.sources.systems.bullmq.keys import Counts
from qtop.sources.systems.bullmq.running import Running, read_running
from qtop.sources.systems.bullmq.waiting import add_limits, read_retries, read_waits
from qtop.sources.systems.bullmq.workers import Connection, add_workers
from qtop.text import duration

# A worker leaves the list the moment it dies, so only work this fresh shows that an unlisted one is there.
_UNLISTED_WORK_S = 1


class QueueReader:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._events = Events(redis)
        self._top_failures = TopFailures()
        self.retry_counts = RetryCounts(redis)

    def read(
        self, found: Sequence[Counts], connections: Sequence[Connection] | None, now: float
    ) -> tuple[list[Queue], list[Worker] | None]:
        redis, by_name = self._redis, {counts.keys.queue: counts for counts in found}
        running, waits = read_running(redis, found, now), read_waits(redis, found, now)
        counted = self._events.read([counts.keys for counts in found if not counts.is_bull], now)
        endings = read_endings(redis, found)
        kept = read_kept_activity(redis, [counts for counts in found if counts.is_bull], endings, now)
        failed = self.retry_counts.read(found)
        queues = [
            _queue(counts, running[name], waits.get(name), failed.get(name))
            for name, counts in by_name.items()
        ]
        workers = None if connections is None else _workers(queues, connections, running)
        add_limits(redis, list(zip(queues, found, strict=True)))
        for queue in queues:
            _add_endings(queue, endings[queue.name], now)
        self._top_failures.fill_in(queues, lambda queue: dead_range(redis, by_name[queue.name], now))
        retries = read_retries(redis, found, now)
        for queue in queues:
            queue.recent = kept.get(queue.name)
            if sample := retries.get(queue.name):
                sample.last_success_s = parsing.since(endings[queue.name].last_success_at, now)
                add_retry_evidence(queue, sample)
            if events := counted.get(queue.name):
                _add_events(queue, events, endings[queue.name], now)
            last_work_s = least(queue.last_start_s, queue.last_end_s)
            if queue.workers == 0 and (last_work_s or 0) > _UNLISTED_WORK_S:
                queue.last_start_s = queue.last_end_s = None
        return queues, workers


def unattended_alerts(
    redis: Redis, queues: Sequence[Queue], found: Sequence[Counts], limit_s: float
) -> list[Alert]:
    """Where workers cannot be listed. Each checks for stalled jobs, which leaves a key for half a minute."""
    stalled = [
        (queue, counts.keys)
        for queue, counts in zip(queues, found, strict=True)
        if queue.pending and not (queue.paused or queue.held_by)
        if not queue.processing or (queue.running and all(job.orphaned for job in queue.running))
        if queue.oldest_wait_s and _silent_s(queue) > limit_s
    ]
    checks = redis.run([("EXISTS", keys("stalled-check")) for _, keys in stalled])
    return [
        Alert(
            "no_workers",
            "critical",
            queue.name,
            f"{queue.name}: no sign of a worker in {duration(_silent_s(queue))}, {queue.pending:,} pending",
            firing_s=_silent_s(queue),
        )
        for (queue, _), was_checked in zip(stalled, checks, strict=True)
        if not was_checked
    ]


def _silent_s(queue: Queue) -> float:
    return least(queue.oldest_wait_s, queue.last_start_s, queue.last_end_s) or 0


def _queue(counts: Counts, running: Running, wait_s: float | None, failed: int | None) -> Queue:
    return Queue(
        counts.keys.queue,
        paused=counts.is_paused,
        pending=counts.pending,
        scheduled=counts.not_due - (failed or 0),
        processing=max(0, counts.active - running.markers),
        processed=counts.completed,
        failed=failed,
        dead=counts.failed,
        other_states={"waiting-children": counts.waiting_children} if counts.waiting_children else {},
        oldest_wait_s=wait_s,
        enqueued_total=counts.added,
        last_start_s=least(*(job.running_s for job in running.jobs)),
        running=None if running.unstarted and not running.jobs else longest_running(running.jobs),
    )


def _workers(
    queues: Sequence[Queue], connections: Sequence[Connection], running: dict[str, Running]
) -> list[Worker]:
    serving = defaultdict(list)
    for connection in connections:
        serving[connection.queue].append(connection)
    return [row for each in queues for row in add_workers(each, serving[each.name], running[each.name].jobs)]


def _add_endings(queue: Queue, endings: Endings, now: float) -> None:
    queue.newest_dead_s = parsing.since(endings.last_death_at, now)
    queue.last_end_s = least(queue.newest_dead_s, parsing.since(endings.last_success_at, now))
    queue.processed_total = endings.processed_total(endings.last_success_at)


def _add_events(queue: Queue, events: EventCounts, endings: Endings, now: float) -> None:
    queue.recent, queue.failed_total = events.recent(now), events.failed_total
    queue.last_start_s = least(queue.last_start_s, parsing.since(events.last_start_at, now))
    queue.last_end_s = least(queue.last_end_s, parsing.since(events.last_end_at, now))
    counted = endings.processed_total(events.last_success_at or endings.last_success_at)
    queue.processed_total = events.processed_total if counted is None else counted
    if queue.pending and queue.oldest_wait_s is None and events.newest:
        queue.oldest_wait_s = parsing.since(events.newest.at, now)  # A job's arrival is an event.
