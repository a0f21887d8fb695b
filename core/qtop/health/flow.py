"""Who serves a queue, and how fast it fills and drains."""

from collections import Counter

from msgspec.structs import replace

from qtop.model import Activity, Queue, Snapshot, Worker, least

# Fewer events than this in the short window say more of chance than of the rate.
_ENOUGH_EVENTS = 20
_CHANCE_JOBS = 2
# A worker this young is still starting, not idling.
_STARTING_S = 2
# How far two readings of one moment may differ, on two clocks.
_CLOCK_SLACK_S = 1


def with_workers(snapshot: Snapshot) -> list[Queue]:
    """Its queues, with their workers counted where the source has not, and any sign of unlisted ones."""
    queues, workers = snapshot.queues, snapshot.workers
    if workers is not None and any(queue.workers is None for queue in queues):
        active = [worker for worker in workers if worker.status == "active"]
        live = _per_queue(active)
        idle = _per_queue([worker for worker in active if _is_idle(worker)])
        queues = [
            queue
            if queue.workers is not None
            else replace(queue, workers=live[queue.name], idle_workers=idle[queue.name])
            for queue in queues
        ]
    if snapshot.only_listed_workers:
        return queues
    stale = [worker for worker in workers or () if worker.status == "stale"]
    return [
        replace(queue, unlisted_work_s=_unlisted_work_s(queue, stale)) if queue.workers == 0 else queue
        for queue in queues
    ]


def with_flow(queue: Queue) -> Queue:
    """A copy with its rates, trend and time to drain."""
    queue = replace(queue)
    window = queue.latest if queue.latest and _events(queue.latest) >= _ENOUGH_EVENTS else queue.recent
    if window is None or window.window_s <= 0:
        return queue
    if window.enqueued is not None:
        queue.rate_in = round(window.enqueued / window.window_s, 3)
    if window.processed is not None:
        queue.rate_out = round(window.processed / window.window_s, 3)
    if window.growth is None:
        return queue
    growth = window.growth
    # A burst that has stopped coming is no longer growth, though the long window still holds it.
    if growth > 0 and queue.latest and queue.latest.growth is not None and queue.latest.growth <= 0:
        window, growth = queue.latest, queue.latest.growth
    if not queue.pending or abs(growth) <= max(_CHANCE_JOBS, 0.02 * _events(window)):
        queue.trend = "steady"
    elif growth > 0:
        queue.trend = "growing"
    else:
        queue.trend = "draining"
        queue.drain_s = round(queue.pending / -growth * window.window_s, 1)
    return queue


def _unlisted_work_s(queue: Queue, stale: list[Worker]) -> float | None:
    """The age of the latest work, unless a worker that has gone since may have done it."""
    work_s = least(queue.last_start_s, queue.last_end_s, queue.counts_moved_s)
    gone_s = least(queue.workers_gone_s, *(each.last_seen_s for each in stale if queue.name in each.queues))
    return work_s if work_s is not None and (gone_s is None or work_s + _CLOCK_SLACK_S < gone_s) else None


def _events(activity: Activity) -> int:
    return (activity.enqueued or 0) + (activity.processed or 0) + (activity.failed or 0)


def _is_idle(worker: Worker) -> bool:
    if worker.active_jobs is None or (worker.uptime_s is not None and worker.uptime_s < _STARTING_S):
        return False
    return worker.active_jobs < (worker.concurrency or 1)


def _per_queue(workers: list[Worker]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for names, alike in Counter([worker.queues for worker in workers]).items():
        for name in names:
            counts[name] += alike
    return counts
