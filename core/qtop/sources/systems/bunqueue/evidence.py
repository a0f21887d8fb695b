"""What only a bunqueue queue's jobs can tell: waits, running times, and whether work is going on."""

import time
from datetime import datetime

from msgspec import Struct

from qtop.model import Job, Queue, RunningJob, State, least
from qtop.sources.support import parsing
from qtop.sources.support.job_times import longest_running, longest_wait
from qtop.sources.support.retries import SAMPLED_SCHEDULED, Retries, add_retry_evidence
from qtop.sources.systems.bunqueue import rows
from qtop.sources.systems.bunqueue.api import Api
from qtop.sources.systems.bunqueue.ranges import SERVER_STATES, job_range

# All of a server's HTTP clients, producers too, share 10,000 requests a minute by default.
_REQUESTS_A_MINUTE = 1000
_SECONDS_A_POLL = 4
_ALWAYS_READ = 10
_HEAD = 5
_LONG_HEAD = 100
_OLDEST_RUNNING = 200  # A stuck job is soon among the oldest, as the others end.
_SECOND_COUNT_AFTER_S = 0.25


class _Reading(Struct):
    at: float
    oldest_wait_s: float | None = None
    running: list[RunningJob] | None = None
    last_start_s: float | None = None
    last_end_s: float | None = None
    waiting_children: int | None = None
    retries: Retries | None = None


class QueueEvidence:
    """Reads every queue that has work. Where that would pass the request budget, the queues take turns."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._readings: dict[str, _Reading] = {}
        self._requests_left = float(_REQUESTS_A_MINUTE)
        self._polled_at: float | None = None

    def fill_in(self, queues: list[Queue], now: float) -> None:
        totals, is_first_poll = self._api.totals(), self._polled_at is None
        has_dependents = bool(parsing.count(totals.get("waiting-children")))
        wanted = [queue for queue in queues if _work(queue) or queue.scheduled or has_dependents]
        readings = self._readings = self._read_within_budget(wanted, now, has_dependents)
        for queue in wanted:
            # A reading from an earlier poll is not aged: the jobs that it saw may have gone since.
            if reading := readings.get(queue.name):
                queue.oldest_wait_s = reading.oldest_wait_s if queue.pending else None
                queue.running = reading.running if queue.processing else None
                queue.last_start_s, queue.last_end_s = reading.last_start_s, reading.last_end_s
                if reading.retries and queue.scheduled:
                    add_retry_evidence(queue, reading.retries)
                if reading.waiting_children and has_dependents:
                    queue.other_states = {"waiting-children": reading.waiting_children}
        if is_first_poll and parsing.count(totals.get("totalCompleted")):
            self._count_again(list(filter(_seems_unserved, wanted)))

    def _read_within_budget(
        self, queues: list[Queue], now: float, has_dependents: bool
    ) -> dict[str, _Reading]:
        """Those that were read longest ago go first, and of those never read, the fullest."""
        began, earlier = time.monotonic(), self._readings
        earned = (began - (self._polled_at or began)) * _REQUESTS_A_MINUTE / 60
        self._requests_left = min(_REQUESTS_A_MINUTE, max(0, self._requests_left) + earned)
        self._polled_at = began
        readings = {queue.name: earlier[queue.name] for queue in queues if queue.name in earlier}
        in_turn = sorted(queues, key=lambda q: (earlier[q.name].at if q.name in earlier else 0, -_work(q)))
        for turn, queue in enumerate(in_turn):
            is_spent = self._requests_left <= 0 or time.monotonic() - began > _SECONDS_A_POLL
            if is_spent and turn >= _ALWAYS_READ:
                break
            sent_before = self._api.requests_sent
            readings[queue.name] = self._read(queue, now, has_dependents)
            self._requests_left -= self._api.requests_sent - sent_before
        return readings

    def _read(self, queue: Queue, now: float, has_dependents: bool) -> _Reading:
        reading = _Reading(time.monotonic())
        if queue.pending:
            reading.oldest_wait_s = self._oldest_wait_s(queue, now)
        if queue.processing:
            active = self._api.jobs(queue.name, SERVER_STATES["processing"], 0, _OLDEST_RUNNING)
            running = [rows.running(row, now) for row in active]
            reading.running = longest_running(running)
            reading.last_start_s = least(*(job.running_s for job in running if job))
        # Workers that wait on a rate limit look idle, and a consumer need not register at all.
        if queue.pending and (queue.idle_workers or not queue.workers):
            reading.last_end_s = self._last_end_s(queue, now, reading.oldest_wait_s)
        if queue.scheduled:
            reading.retries = self._retries(queue, now)
        if has_dependents:
            reading.waiting_children = parsing.count(self._api.counts(queue.name).get("waiting-children"))
        return reading

    def _oldest_wait_s(self, queue: Queue, now: float) -> float | None:
        """Jobs come in order of creation, so one further on has waited longer only if these were delayed."""
        pending = job_range(self._api, queue, "pending", now)
        head = [job for job in pending.read(0, _HEAD) if job]
        wait_s = longest_wait(head)
        if head and pending.size > _HEAD and _created_s(head[-1], now) > (wait_s or 0) + 1:
            return longest_wait([*head, *pending.read(_HEAD, _LONG_HEAD)])
        return wait_s

    def _last_end_s(self, queue: Queue, now: float, oldest_wait_s: float | None) -> float | None:
        ended_s = least(self._newest_age_s(queue, "processed", now), self._newest_age_s(queue, "dead", now))
        # Work that ended before any of this backlog was due may be that of a worker that has left.
        is_before_backlog = ended_s is not None and oldest_wait_s is not None and ended_s > oldest_wait_s
        return None if is_before_backlog and not queue.workers else ended_s

    def _retries(self, queue: Queue, now: float) -> Retries | None:
        newest = max(0, (queue.scheduled or 0) - SAMPLED_SCHEDULED)
        delayed = self._api.jobs(queue.name, SERVER_STATES["scheduled"], newest, SAMPLED_SCHEDULED)
        if not (jobs := [job for row in delayed if (job := rows.awaiting_retry(row, now))]):
            return None
        is_removed = any(parsing.record(row).get("removeOnComplete") for row in delayed)
        return Retries(jobs, not is_removed, self._newest_age_s(queue, "processed", now))

    def _newest_age_s(self, queue: Queue, state: State, now: float) -> float | None:
        ended = job_range(self._api, queue, state, now)
        return least(*(job.age_s for job in ended.read(0, _HEAD) if job)) if ended.size else None

    def _count_again(self, unserved: list[Queue]) -> None:
        """Jobs removed as they complete leave no trace but a falling count, and `check` polls once."""
        if not unserved:
            return
        time.sleep(_SECOND_COUNT_AFTER_S)
        later = self._api.queues()
        for queue in (queue for queue in unserved if queue.name in later):
            again = rows.queue(queue.name, later[queue.name])
            if again.pending is not None and (
                again.pending < (queue.pending or 0) or again.processed != queue.processed
            ):
                queue.last_start_s = 0


def _work(queue: Queue) -> int:
    return (queue.pending or 0) + (queue.processing or 0)


def _seems_unserved(queue: Queue) -> bool:
    work_s = least(queue.last_start_s, queue.last_end_s)
    has_just_worked = work_s is not None and work_s < 1
    return bool(queue.pending) and not (queue.workers or queue.paused or has_just_worked)


def _created_s(job: Job, now: float) -> float:
    return now - datetime.fromisoformat(job.created_at).timestamp() if job.created_at else 0
