"""Which workers there are, what the live ones can run, and how many of them are free to."""

from collections import defaultdict
from collections.abc import Collection

import msgspec
from msgspec import Struct

from qtop.model import Summary, Worker
from qtop.stores.database import Transaction, columns
from qtop.stores.records import Implementation, JobOptions, KnownTasks

# Seconds since a row's heartbeat, given `Transaction.clocks`. One from before a reboot is at least as old
# as the boot.
SILENCE = """(CASE WHEN boot_id = :boot_id THEN greatest(0, :clock - last_beat)
    ELSE greatest(:clock, :now - last_beat_at) END)"""

_WORKER_COLUMNS = columns(
    Worker,
    jobs="supervisor",
    quiet="NULL",
    status=f"CASE WHEN {SILENCE} > stale_after THEN 'stale' ELSE 'active' END",
    last_seen_s=f"round({SILENCE} * 10) / 10",
    uptime_s=f"round(({SILENCE} + last_beat - first_beat) * 10) / 10",
)


class _GroupRow(Struct):
    supervisor: str | None
    queues: str
    tasks: str | None
    max_workers: int | None
    lifetime: float | None
    concurrency: int | None  # The supervisor's.
    is_stale: bool
    hidden: bool
    workers: int
    idle: int
    idle_apart: int
    reporting: int  # Those that say how many jobs they have,
    active_jobs: float | None  # and their sum, which as an integer could overflow.


_GROUPS = f"""SELECT {columns(_GroupRow)} FROM (
        SELECT supervisor, queues, {SILENCE} > stale_after AS is_stale, hidden, count(*) AS workers,
            count(active_jobs) AS reporting, sum(CAST(active_jobs AS float8)) AS active_jobs,
            count(*) FILTER (WHERE takes_work AND active_jobs < concurrency) AS idle,
            count(*) FILTER (WHERE takes_work AND active_jobs = 0 AND concurrency = 1) AS idle_apart
        FROM workers GROUP BY supervisor, queues, is_stale, hidden
    ) AS alike LEFT JOIN supervisors ON id = supervisor"""


class _WorkerGroup(Struct):
    """Live workers of one supervisor, or outside consumers."""

    # None for outside consumers that report their work: they are believed.
    tasks: KnownTasks | None
    live: int
    idle: int  # Those with a free slot.
    all_report: bool  # If not, others may have one too.
    idle_apart: int | None  # How many of those take only jobs that run apart. None if all take any job.

    def idle_for(self, jobs: Collection[JobOptions]) -> int:
        if jobs and not self.knows_any(jobs):
            return 0
        if self.idle_apart is None:
            return self.idle
        kinds = {options.runs_apart for options in jobs} or {False}
        return self.idle_apart * (True in kinds) + (self.idle - self.idle_apart) * (False in kinds)

    def knows_any(self, jobs: Collection[JobOptions]) -> bool:
        return self.tasks is None or any(options.is_among(self.tasks) for options in jobs)


class Capacity:
    def __init__(self, tx: Transaction) -> None:
        rows = tx.fetch(_GroupRow, _GROUPS, **tx.clocks)
        self.summary = _summary([row for row in rows if not row.hidden])
        # An unregistered worker of the engine's own goes on working, so it still counts.
        rows = [row for row in rows if not row.is_stale and (row.supervisor or not row.hidden)]
        self._task_sets = {
            text: msgspec.json.decode(text or "{}", type=dict[str, Implementation])
            for text in {row.tasks for row in rows}
        }
        self._groups: defaultdict[str, list[_WorkerGroup]] = defaultdict(list)
        for row in rows:
            tasks = None if row.supervisor is None and row.reporting else self._task_sets[row.tasks]
            idle_apart = row.idle_apart if (row.concurrency or 1) > 1 else None
            group = _WorkerGroup(tasks, row.workers, row.idle, row.reporting == row.workers, idle_apart)
            for queue in msgspec.json.decode(row.queues):
                self._groups[queue].append(group)
        self.queues = set(self._groups)
        supervised = [row for row in rows if row.supervisor is not None]
        self.live_workers = sum(row.workers for row in rows)
        self.supervised_workers = sum(row.workers for row in supervised)
        self.on_demand_workers = sum(row.workers for row in supervised if row.max_workers is None)
        limits = {row.supervisor: row for row in supervised if row.max_workers is not None}.values()
        self.max_workers = sum(row.max_workers or 0 for row in limits) if limits else None
        self.lifetime = max((row.lifetime or 0 for row in limits), default=None)

    def serves(self, options: JobOptions) -> bool:
        for group in self._groups[options.queue]:
            if group.tasks is None or options.is_among(group.tasks):
                return True
        return False

    def live(self, queue: str) -> int:
        return sum([group.live for group in self._groups[queue]])

    def idle(self, queue: str, for_jobs: Collection[JobOptions] = ()) -> int | None:
        """None if the only ones that may be idle do not say how many jobs they have."""
        groups = self._groups[queue]
        idle = sum([group.idle_for(for_jobs) for group in groups])
        return idle if idle or all(group.all_report for group in groups) else None

    def knows_another(self, options: JobOptions) -> bool:
        """Whether a live worker has something else under that task's name."""
        return any(
            options.task in tasks and not options.is_among(tasks) for tasks in self._task_sets.values()
        )

    def modules_of(self, task: str) -> set[str]:
        """The modules in which live workers have a function of that name."""
        known = (tasks[task].module for tasks in self._task_sets.values() if task in tasks)
        return {module.lstrip(".") for module in known if module}


def _summary(rows: list[_GroupRow]) -> Summary:
    listed, stale = sum(row.workers for row in rows), sum(row.workers for row in rows if row.is_stale)
    is_known = all(row.is_stale or row.reporting == row.workers for row in rows)
    active_jobs = int(sum(row.active_jobs or 0 for row in rows)) if is_known else None
    return Summary(listed, listed - stale, stale, active_jobs)


def listed_workers(tx: Transaction) -> list[Worker]:
    return _workers(tx, "ORDER BY number")


def longest_silent_worker(tx: Transaction) -> list[Worker]:
    return _workers(tx, f"AND {SILENCE} > stale_after ORDER BY {SILENCE} DESC LIMIT 1")


def _workers(tx: Transaction, which: str) -> list[Worker]:
    workers = tx.fetch(Worker, f"SELECT {_WORKER_COLUMNS} FROM workers WHERE NOT hidden {which}", **tx.clocks)
    # The column is JSON text, and most workers have the same.
    decoded = {text: tuple(msgspec.json.decode(str(text))) for text in {each.queues for each in workers}}
    for worker in workers:
        # An outside consumer does not say which jobs it has.
        worker.queues, worker.jobs = decoded[worker.queues], None if worker.jobs is None else ()
    return workers
