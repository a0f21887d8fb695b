"""Reads the whole store into a snapshot, at a cost that does not grow with its jobs."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from qtop.model import (
    STATES,
    Activity,
    Alert,
    Queue,
    RunningJob,
    Snapshot,
    Worker,
    least,
    share_done,
)
from qtop.stores.counters import BUCKET_S, TOTALS, CounterRow
from qtop.stores.database import Operations, Transaction, columns, reads
from qtop.stores.history.run_times import add_slow_tasks
from qtop.stores.read.backlog import add_task_shares, add_waits
from qtop.stores.read.capacity import SILENCE, Capacity, listed_workers, longest_silent_worker
from qtop.stores.read.failures import add_top_failures
from qtop.stores.read.lanes import lane_counts, newest_by_lane, pauses
from qtop.stores.records import JobOptions, Schedule, decoded
from qtop.stores.states import DEAD, PROCESSING
from qtop.text import duration, timestamp

_RUNNING_NAMED = 5
_RECENT_BUCKETS = 12
_LATEST_BUCKETS = 2

# No more than the workers can run at once.
_RUNNING = f"""SELECT lane, id, state_at, progress, worker FROM jobs INDEXED BY jobs_in_order
    WHERE state = {PROCESSING} AND lane = ANY(:lanes) ORDER BY state_at, id"""
_LOST_WORKERS = f"SELECT id FROM workers WHERE id = ANY(:ids) AND {SILENCE} > orphan_after"
_ACTIVITY = f"""SELECT {columns(CounterRow, bucket="min(bucket)", **TOTALS)} FROM current_counters
    WHERE bucket BETWEEN :first AND :last AND cause = 0 GROUP BY cause, lane"""


class Snapshots(Operations):
    @reads
    def take(self, tx: Transaction, *, is_brief: bool = False) -> Snapshot:
        """A brief one counts all the workers, but lists only one that is stale, to date the alert by."""
        capacity, lanes, paused = Capacity(tx), lane_counts(tx), pauses(tx)
        if is_brief:
            workers = longest_silent_worker(tx) if capacity.summary.stale else []
        else:
            workers = listed_workers(tx)
        by_queue: dict[str, list[CounterRow]] = {name: [] for name in (*paused, *capacity.queues)}
        for lane, counts in lanes.items():
            by_queue.setdefault(tx.options(lane).queue, []).append(counts)
        queues = {name: _counted(tx, name, counts) for name, counts in by_queue.items()}
        for name, queue in queues.items():
            queue.workers, queue.idle_workers = capacity.live(name), capacity.idle(name)
        for name, pause in paused.items():
            queue = queues[name]
            queue.paused, queue.paused_by = True, pause.actor
            queue.paused_at, queue.paused_s = timestamp(pause.at), tx.age(pause.at)
        add_waits(tx, queues, lanes, capacity)
        add_task_shares(tx, queues, lanes, capacity)
        _add_running(tx, queues, workers, [lane for lane, counts in lanes.items() if counts.processing])
        _add_activity(tx, queues)
        add_slow_tasks(tx, queues)
        if any(counts.failed_attempts for counts in lanes.values()):
            add_top_failures(tx, queues, lanes)
        for lane, at in newest_by_lane(tx, DEAD, [lane for lane, each in lanes.items() if each.dead]).items():
            queue = queues[tx.options(lane).queue]
            queue.newest_dead_s = least(queue.newest_dead_s, tx.age(at))
        return Snapshot(
            timestamp=timestamp(tx.now),
            kind=self.database.target.kind,
            summary=capacity.summary,
            workers=workers,
            queues=[queue for queue in queues.values() if queue.name in capacity.queues or _is_in_use(queue)],
            alerts=[*_load_faults(tx), *_missed_runs(tx, lanes)],
            max_workers=capacity.max_workers,
            worker_lifetime_s=capacity.lifetime,
            only_listed_workers=True,
        )

    @reads
    def capacity(self, tx: Transaction) -> Capacity:
        return Capacity(tx)

    @reads
    def unserved_jobs(self, tx: Transaction) -> dict[JobOptions, int]:
        """How many pending jobs, outside paused queues, no live worker can run."""
        capacity, paused = Capacity(tx), pauses(tx)
        pending = {
            tx.options(lane): counts.pending for lane, counts in lane_counts(tx).items() if counts.pending
        }
        return {
            each: jobs
            for each, jobs in pending.items()
            if each.queue not in paused and not capacity.serves(each)
        }

    @reads
    def paused_queues(self, tx: Transaction) -> set[str]:
        return set(pauses(tx))

    @reads
    def queue_names(self, tx: Transaction) -> set[str]:
        return Capacity(tx).queues.union(tx.values("SELECT queue FROM lanes UNION SELECT queue FROM pauses"))


def _load_faults(tx: Transaction) -> list[Alert]:
    sql = f"""SELECT name, hostname, load_fault FROM supervisors
        WHERE load_fault IS NOT NULL AND {SILENCE} <= orphan_after ORDER BY name, hostname"""
    return [
        Alert("no_workers", "critical", None, f"{name} on {hostname} cannot start workers: {fault}")
        for name, hostname, fault in tx.rows(sql, **tx.clocks)
    ]


def _missed_runs(tx: Transaction, lanes: dict[int, CounterRow]) -> Iterator[Alert]:
    """Until the task next runs, by its schedule or by hand."""
    for definition, at in tx.rows("SELECT definition, missed_at FROM schedules WHERE missed_at IS NOT NULL"):
        options = msgspec.json.decode(definition, type=Schedule).options
        if not any(
            each.last_start_at > at and tx.options(lane).task == options.task for lane, each in lanes.items()
        ):
            limit = duration(options.expires or 0)
            message = f"{options.queue}: a run of {options.task} expired, not started within {limit}"
            yield Alert(
                "missed_run", "warning", options.queue, message, firing_s=tx.age(at), subject=options.task
            )


def _counted(tx: Transaction, name: str, lanes: list[CounterRow]) -> Queue:
    queue = Queue(name, paused=False, claimable=0, tasks=[], running=[], slow_tasks=[])
    for state in STATES:
        setattr(queue, state, sum([getattr(lane, state) for lane in lanes]))
    queue.enqueued_total = sum([lane.enqueued for lane in lanes])
    queue.processed_total = sum([lane.succeeded for lane in lanes])
    queue.failed_total = sum([lane.failed_attempts for lane in lanes])
    if last_start_at := max([lane.last_start_at for lane in lanes], default=0):
        queue.last_start_s = tx.age(last_start_at)
    if last_end_at := max([lane.last_end_at for lane in lanes], default=0):
        queue.last_end_s = tx.age(last_end_at)
    return queue


def _add_running(tx: Transaction, queues: dict[str, Queue], workers: list[Worker], busy: list[int]) -> None:
    if not busy:
        return
    rows = tx.rows(_RUNNING, lanes=busy)
    lost = set(tx.values(_LOST_WORKERS, ids=[worker for *_, worker in rows], **tx.clocks))
    running, by_worker = defaultdict(list), defaultdict(list)
    for lane, job_id, started_at, progress, worker in rows:
        options = tx.options(lane)
        job = RunningJob(
            job_id, options.task, tx.age(started_at), options.stuck_after, worker, worker in lost
        )
        job.done = progress and share_done(decoded(progress))
        running[options.queue].append(job)
        by_worker[worker].append(job)
    for each in workers:
        if each.id in by_worker:
            each.jobs = tuple(by_worker[each.id][:_RUNNING_NAMED])
    for name, jobs in running.items():
        jobs.sort(key=lambda job: -job.running_s / (job.warn_after_s or 1))
        queues[name].running = jobs[:_RUNNING_NAMED]


def _add_activity(tx: Transaction, queues: dict[str, Queue]) -> None:
    last = int(tx.now / BUCKET_S)
    first_active: dict[str, int] = {}
    for field, first in (("recent", last - _RECENT_BUCKETS), ("latest", last - _LATEST_BUCKETS)):
        changes = defaultdict(list)
        for row in tx.fetch(CounterRow, _ACTIVITY, first=first, last=last):
            name = tx.options(row.lane).queue
            first_active[name] = min(first_active.get(name, last), row.bucket)
            changes[name].append(row)
        for name, queue in queues.items():
            activity = _activity(changes[name])
            # A burst's window starts with the burst, or its rates would read too low.
            began = max(first, first_active[name]) if activity.is_busy else first
            activity.window_s = round(max(1.0, tx.now - began * BUCKET_S), 3)
            setattr(queue, field, activity)


def _activity(changes: list[CounterRow]) -> Activity:
    return Activity(
        window_s=0,
        enqueued=sum([row.enqueued for row in changes]),
        processed=sum([row.succeeded for row in changes]),
        failed=sum([row.failed_attempts for row in changes]),
        growth=sum([row.pending for row in changes]),
    )


def _is_in_use(queue: Queue) -> bool:
    return bool(queue.paused or any(getattr(queue, state) for state in STATES))
