"""For a snapshot: how long waiting jobs have waited, who could run them, and what holds them back."""

from collections import defaultdict

from qtop.model import Queue, TaskShare
from qtop.stores.counters import CounterRow
from qtop.stores.database import Transaction
from qtop.stores.read.capacity import Capacity
from qtop.stores.read.holds import Holds
from qtop.stores.read.lanes import oldest_by_lane, startable_heads
from qtop.stores.records import JobOptions
from qtop.stores.states import BLOCKED, PENDING, RESERVED, TIMED

_TASKS_NAMED = 5


def add_waits(
    tx: Transaction, queues: dict[str, Queue], lanes: dict[int, CounterRow], capacity: Capacity
) -> None:
    waiting = {lane: tx.options(lane) for lane, counts in lanes.items() if counts.pending}
    if not waiting:
        return
    startable_since = {head.lane: head.due_at for head in startable_heads(tx, list(waiting))}
    due_since = _due_since(tx, waiting, startable_since)
    holds = Holds(tx, waiting.values(), capacity)
    claimable: defaultdict[str, list[JobOptions]] = defaultdict(list)
    for lane, options in waiting.items():
        queue, pending = queues[options.queue], lanes[lane].pending
        # Its jobs were deleted by hand, and the counters are still to be corrected.
        if lane not in due_since:
            queue.pending, lanes[lane].pending = (queue.pending or 0) - pending, 0
            continue
        queue.oldest_wait_s = max(queue.oldest_wait_s or 0, tx.age(due_since[lane]))
        if queue.paused or not capacity.serves(options):
            continue
        held, reason = holds.of(lane, lanes[lane], has_startable=lane in startable_since)
        if held and (held == pending or not queue.held_by):
            queue.held_by = reason
        if free := pending - held:
            claimable[queue.name].append(options)
            queue.claimable = (queue.claimable or 0) + free
            waited_s = tx.age(startable_since.get(lane, due_since[lane]))
            queue.claimable_wait_s = max(queue.claimable_wait_s or 0, waited_s)
    for name, jobs in claimable.items():
        queues[name].idle_workers = capacity.idle(name, jobs)


def add_task_shares(
    tx: Transaction, queues: dict[str, Queue], lanes: dict[int, CounterRow], capacity: Capacity
) -> None:
    shares: defaultdict[str, dict[str, TaskShare]] = defaultdict(dict)
    for lane, counts in lanes.items():
        options, later = tx.options(lane), counts.scheduled + counts.failed
        if counts.pending or later:
            served = capacity.serves(options)
            # A worker may know another function of that name, so an unserved one goes by its full name.
            task = options.full_name if not served and capacity.knows_another(options) else options.task
            share = shares[options.queue].setdefault(task, TaskShare(task, 0, served))
            share.pending += counts.pending
            share.scheduled += later
            share.served = share.served and served
    for name, by_task in shares.items():
        tasks = sorted(by_task.values(), key=lambda share: -share.pending)
        largest = [share for share in tasks[:_TASKS_NAMED] if share.pending]
        unserved = [share for share in tasks[len(largest) :] if not share.served]
        queues[name].tasks = largest + unserved[:_TASKS_NAMED]


def _due_since(
    tx: Transaction, waiting: dict[int, JobOptions], startable_since: dict[int, float]
) -> dict[int, float]:
    """For each lane, when its oldest pending job became due."""
    # A lane's first startable job is its oldest, unless an older one waits for an equal job.
    unsure = [lane for lane, options in waiting.items() if lane not in startable_since or options.coalesce]
    since = startable_since | oldest_by_lane(tx, PENDING, unsure)
    keyed = [lane for lane, options in waiting.items() if options.lock_by_argument]
    for lane, oldest in oldest_by_lane(tx, BLOCKED, keyed).items():
        since[lane] = min(oldest, since.get(lane, oldest))
    # A reserved batch is barely older than what is behind it, so it counts only where nothing is.
    since |= oldest_by_lane(tx, RESERVED, list(waiting.keys() - since.keys()))
    for state in TIMED:
        for lane, oldest in oldest_by_lane(tx, state, list(waiting)).items():
            if oldest <= tx.now:
                since[lane] = min(oldest, since.get(lane, oldest))
    return since
