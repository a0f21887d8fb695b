"""Who serves each queue: the listed workers, and any sign of unlisted ones."""

from collections import Counter
from collections.abc import Sequence

from qtop.model import JudgedQueue, Snapshot, Worker, least

# A worker this young is still starting, not idling.
_STARTING_S = 2
# Two ages of one moment, taken on two clocks, may differ by this much.
_CLOCK_SLACK_S = 1


def set_workers(queues: Sequence[JudgedQueue], snapshot: Snapshot) -> None:
    """Fill in what the source left for its worker rows to tell."""
    if snapshot.workers is not None:
        if snapshot.workers_name_queues:
            _count_workers(queues, [worker for worker in snapshot.workers if worker.condition == "active"])
        quiet = _per_queue([worker for worker in snapshot.workers if worker.condition == "quiet"])
        for queue in queues:
            queue.quiet_workers = quiet.get(queue.name)
    unserved = [queue for queue in queues if queue.workers == 0]
    if unserved and not snapshot.only_listed_workers:
        stale = [worker for worker in snapshot.workers or () if worker.status == "stale"]
        for queue in unserved:
            queue.unlisted_work_s = _unlisted_work_s(queue, stale)


def _count_workers(queues: Sequence[JudgedQueue], active: list[Worker]) -> None:
    if uncounted := [queue for queue in queues if queue.workers is None]:
        live = _per_queue(active)
        idle = _per_queue([worker for worker in active if is_idle(worker)])
        for queue in uncounted:
            queue.workers, queue.idle_workers = live[queue.name], idle[queue.name]
    # A worker that reports no count of its jobs may be idle or busy.
    maybe_idle = _per_queue([worker for worker in active if worker.active_jobs is None])
    for queue in queues:
        if queue.idle_workers == 0 and queue.name in maybe_idle:
            queue.idle_workers = None


def _unlisted_work_s(queue: JudgedQueue, stale: list[Worker]) -> float | None:
    """The age of the latest work, unless a worker that has gone since may have done it."""
    work_s = least(queue.last_start_s, queue.last_end_s, queue.counts_moved_s)
    if work_s is None:
        return None
    gone_s = least(queue.workers_gone_s, *(each.last_seen_s for each in stale if queue.name in each.queues))
    return work_s if gone_s is None or work_s + _CLOCK_SLACK_S < gone_s else None


def is_idle(worker: Worker) -> bool:
    if worker.active_jobs is None or (worker.uptime_s is not None and worker.uptime_s < _STARTING_S):
        return False
    return worker.active_jobs < (worker.concurrency or 1)


def _per_queue(workers: list[Worker]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for names, alike in Counter([worker.queues for worker in workers]).items():
        for name in names:
            counts[name] += alike
    return counts
