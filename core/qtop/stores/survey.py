"""Reads the whole store into a snapshot, from counters and index probes alone."""

from collections import Counter, defaultdict

from qtop.model import STATES, Activity, Queue, RunningJob, Snapshot, Summary, TaskShare
from qtop.stores.claims import open_heads, pauses
from qtop.stores.database import Operations, Transaction, reads
from qtop.stores.failures import name_top_failures
from qtop.stores.lanes import LaneCount, lane_counts
from qtop.stores.moves import in_occupied, oldest_by_lane
from qtop.stores.phases import JOINABLE, PENDING, PROCESSING, RESERVED, RUNNING_TWIN
from qtop.stores.roster import SILENCE, listed_workers
from qtop.stores.staffing import Staffing
from qtop.stores.tally import SLOT_S
from qtop.text import timestamp

_FEW = 5
_RECENT_SLOTS = 12
_LATEST_SLOTS = 2

_LONGEST_RUNNING = f"""SELECT job.lane, job.id, job.at, job.worker FROM occupied
    CROSS JOIN jobs AS job WHERE job.id = (
        SELECT id FROM jobs INDEXED BY jobs_in_order
        WHERE state = {PROCESSING} AND lane = occupied.lane ORDER BY at, id LIMIT 1)"""

_LOST = f"SELECT id FROM workers WHERE id = ANY($4) AND {SILENCE} > orphan_after"

_BEHIND_TWINS = f"""SELECT (
        SELECT lane FROM jobs INDEXED BY jobs_joinable
        WHERE twin = running.twin AND {JOINABLE} AND state + 0 = {PENDING}
    ) FROM jobs AS running INDEXED BY jobs_running_twins WHERE {RUNNING_TWIN}"""

_ACTIVITY = """SELECT lane, min(slot), sum(enqueued), sum(succeeded), sum(errored), sum(pending) FROM counts
    WHERE slot BETWEEN $1 AND $2 AND cause = 0 GROUP BY lane"""


class Survey(Operations):
    @reads
    def snapshot(self, tx: Transaction) -> Snapshot:
        workers, staffing, lanes = listed_workers(tx), Staffing(tx), lane_counts(tx)
        paused = pauses(tx)
        by_queue: dict[str, list[LaneCount]] = {name: [] for name in (*paused, *staffing.queues)}
        for count in lanes.values():
            by_queue.setdefault(count.options.queue, []).append(count)

        queues = {name: _counted(tx, name, counts) for name, counts in by_queue.items()}
        for name, queue in queues.items():
            queue.workers, queue.idle_workers = staffing.live(name), staffing.idle(name)
        for name, (actor, at) in paused.items():
            queue = queues[name]
            queue.paused, queue.paused_by = True, actor
            queue.paused_at, queue.paused_s = timestamp(at), tx.age(at)
        _add_backlogs(tx, queues, lanes, staffing)
        _add_running(tx, queues, [lane for lane, count in lanes.items() if count.processing])
        _add_activity(tx, queues)
        if any(count.failed or count.dead for count in lanes.values()):
            name_top_failures(tx, queues)

        return Snapshot(
            timestamp=timestamp(tx.now),
            kind=self.database.target.kind,
            summary=Summary.of(workers),
            workers=workers,
            queues=[queue for queue in queues.values() if queue.name in staffing.queues or _is_in_use(queue)],
            max_workers=staffing.max_workers,
            worker_lifetime_s=staffing.lifetime,
        )

    @reads
    def staffing(self, tx: Transaction) -> Staffing:
        return Staffing(tx)

    @reads
    def paused_queues(self, tx: Transaction) -> set[str]:
        return set(pauses(tx))

    @reads
    def queue_names(self, tx: Transaction) -> set[str]:
        rows = tx.rows("SELECT queue FROM lanes UNION SELECT queue FROM pauses")
        return {name for (name,) in rows}.union(Staffing(tx).queues)


def _counted(tx: Transaction, name: str, lanes: list[LaneCount]) -> Queue:
    queue = Queue(name, paused=False, claimable=0, tasks=[], running=[])
    for state in STATES:
        setattr(queue, state, sum([getattr(lane, state) for lane in lanes]))
    queue.enqueued_total = sum([lane.enqueued for lane in lanes])
    queue.processed_total = sum([lane.succeeded for lane in lanes])
    queue.failed_total = sum([lane.errored for lane in lanes])
    if last_start := max([lane.last_start for lane in lanes], default=0):
        queue.last_start_s = tx.age(last_start)
    if last_end := max([lane.last_end for lane in lanes], default=0):
        queue.last_end_s = tx.age(last_end)
    return queue


def _add_backlogs(
    tx: Transaction, queues: dict[str, Queue], lanes: dict[int, LaneCount], staffing: Staffing
) -> None:
    waiting = {lane: count for lane, count in lanes.items() if count.pending}
    if not waiting:
        return
    heads = {head.lane: head.at for head in open_heads(tx, list(waiting))}
    held_back = [lane for lane, count in waiting.items() if lane not in heads or count.options.coalesce]
    pending = heads | oldest_by_lane(tx, PENDING, held_back)
    # Only where nothing else waits: a batch is barely older than what is behind it.
    reserved = oldest_by_lane(tx, RESERVED, list(waiting.keys() - pending.keys()))
    behind_twins = Counter(lane for (lane,) in tx.rows(_BEHIND_TWINS))
    shares: defaultdict[str, Counter[str]] = defaultdict(Counter)
    claimable_tasks = defaultdict(set)
    for lane, count in waiting.items():
        queue, task = queues[count.options.queue], count.options.task
        shares[queue.name][task] += count.pending
        oldest = min(at for at in (pending.get(lane), reserved.get(lane), count.overdue_since) if at)
        queue.oldest_wait_s = max(queue.oldest_wait_s or 0, tx.age(oldest))
        is_open = lane in heads or (lane not in pending and not queue.paused)
        if is_open and staffing.serves(queue.name, task):
            claimable_tasks[queue.name].add(task)
            queue.claimable = (queue.claimable or 0) + count.pending - behind_twins[lane]
            queue.claimable_wait_s = max(queue.claimable_wait_s or 0, tx.age(heads.get(lane, oldest)))
    for name, by_task in shares.items():
        queues[name].idle_workers = staffing.idle(name, claimable_tasks[name])
        tasks = [TaskShare(task, jobs, staffing.serves(name, task)) for task, jobs in by_task.most_common()]
        queues[name].tasks = tasks[:_FEW] + [share for share in tasks[_FEW:] if not share.served][:_FEW]


def _add_running(tx: Transaction, queues: dict[str, Queue], busy: list[int]) -> None:
    running, rows = defaultdict(list), in_occupied(tx, PROCESSING, busy, _LONGEST_RUNNING)
    lost = tx.rows(_LOST, tx.boot, tx.tick, tx.now, [row[3] for row in rows]) if rows else []
    for lane, job_id, at, worker in rows:
        options = tx.lane(lane)
        job = RunningJob(job_id, options.task, tx.age(at), options.warn_after, worker, (worker,) in lost)
        running[options.queue].append(job)
    for name, jobs in running.items():
        queues[name].running = sorted(jobs, key=lambda job: -job.running_s / (job.warn_after_s or 1))[:_FEW]


def _add_activity(tx: Transaction, queues: dict[str, Queue]) -> None:
    slot = int(tx.now / SLOT_S)
    began: dict[str, int] = {}
    for field, first in (("recent", slot - _RECENT_SLOTS), ("latest", slot - _LATEST_SLOTS)):
        sums: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for lane, first_busy, *changes in tx.rows(_ACTIVITY, first, slot):
            name = tx.lane(lane).queue
            began[name] = min(began.get(name, slot), first_busy)
            sums[name] = [so_far + int(change) for so_far, change in zip(sums[name], changes, strict=True)]
        for name, queue in queues.items():
            # Time before the queue's first sign of life would only water its rates down.
            window_s = max(1.0, tx.now - max(first, began.get(name, first)) * SLOT_S)
            setattr(queue, field, Activity(round(window_s, 3), *sums[name]))


def _is_in_use(queue: Queue) -> bool:
    return bool(queue.paused or any(getattr(queue, state) for state in STATES))
