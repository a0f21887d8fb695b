"""Sidekiq's queues: their counts and waits, and the evidence that their jobs run."""

from collections import Counter, defaultdict
from heapq import nlargest

from qtop.model import RECENT_S, Activity, Alert, Queue, RunningJob, greatest, least
from qtop.sources.support import parsing
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.heads import Heads
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.job_times import longest_running
from qtop.sources.support.redis import Redis
from qtop.sources.support.retries import SAMPLED_SCHEDULED, name_top_retry
from qtop.sources.systems.sidekiq.keys import SETS, Keys, Overview
from qtop.sources.systems.sidekiq.payloads import envelope, epoch, parse_job
from qtop.sources.systems.sidekiq.processes import Process
from qtop.sources.systems.sidekiq.sets import Sets, Share
from qtop.text import cut, duration, plural

_NOTABLE_WAIT_S = 5
_SECOND_LOOK_S = 0.3
_MOVING_WITHIN_S = 30
_EXPLAINED_QUEUES = 5
_NAMED_LOST_JOBS = 3


class Queues:
    def __init__(self, redis: Redis, keys: Keys, sets: Sets) -> None:
        self._redis, self._keys, self._sets = redis, keys, sets
        self._heads, self._top_failures = Heads(), TopFailures()

    def read(self, overview: Overview, processes: list[Process]) -> list[Queue]:
        now, overdue = overview.now, self._sets.overdue(overview)
        shares = {state: self._sets.shares(state, overview) for state in SETS}
        serving = [each for each in processes if each.worker.condition == "active"]
        workers = Counter(name for each in serving for name in each.worker.queues)
        running: dict[str, list[RunningJob]] = defaultdict(list)
        for process in processes:
            for job, named in zip(process.jobs, process.running(), strict=True):
                running[job.queue].append(named)
        names = sorted(overview.queues.union(workers, running, overdue, *shares.values()))
        sizes = self._redis.run([("LLEN", self._keys.queue(name)) for name in names])
        waits = self._read_waits(names, workers, now)

        def queue(name: str, pending: int | None) -> Queue:
            failed, dead = shares["failed"][name], shares["dead"][name]
            live = [job for job in running[name] if not job.orphaned]
            lost = len(running[name]) - len(live)
            return Queue(
                name,
                pending=pending,
                scheduled=shares["scheduled"][name].count,
                processing=len(live),
                failed=failed.count,
                dead=dead.count,
                other_states={"lost": lost} if lost else {},
                oldest_wait_s=greatest(waits[name], parsing.since(overdue.get(name), now)),
                claimable_wait_s=waits[name],
                last_start_s=least(self._heads.moved_s(name), *(job.running_s for job in live)),
                newest_dead_s=parsing.since(dead.last_failed_at, now),
                running=longest_running(running[name]),
                workers=workers[name],
                recent=Activity(RECENT_S, failed=failed.recently_failed + dead.recently_failed),
            )

        queues = list(map(queue, names, sizes))
        for each in queues:
            # The free edition ignores that set, so a name that is left in it must not silence an alert.
            each.paused = each.name in overview.paused and bool(each.workers) and not _is_moving(each)
        _count_idle(queues, serving)
        self._explain_failures(queues, shares["failed"], shares["dead"], now)
        return queues

    def _read_waits(self, names: list[str], workers: Counter[str], now: float) -> dict[str, float | None]:
        new = [name for name in names if not self._heads.is_known(name)]
        heads = self._read_heads(names)
        self._heads.note(heads)
        waits = {
            name: None if head is None else parsing.since(epoch(envelope(head).enqueued_at), now)
            for name, head in heads.items()
        }
        # Short jobs show in no heartbeat, so a process that works through a backlog can look idle.
        doubtful = [name for name in new if workers[name] and (waits[name] or 0) > _NOTABLE_WAIT_S]
        self._heads.await_moves(doubtful, self._read_heads, _SECOND_LOOK_S)
        return waits

    def _read_heads(self, names: list[str]) -> dict[str, bytes | None]:
        heads = self._redis.run([("LINDEX", self._keys.queue(name), -1) for name in names], as_bytes=True)
        return dict(zip(names, heads, strict=True))

    def _explain_failures(
        self, queues: list[Queue], failed: dict[str, Share], dead: dict[str, Share], now: float
    ) -> None:
        def dead_range(queue: Queue) -> JobRange:
            newest = dead[queue.name].newest
            return JobRange(
                "dead",
                queue.name,
                queue.dead or 0,
                lambda start, count: [
                    parse_job(each, "dead", now, at) for each, at in newest[start : start + count]
                ],
            )

        self._top_failures.fill_in(queues, dead_range)
        for queue in nlargest(_EXPLAINED_QUEUES, queues, key=lambda each: each.failed or 0):
            newest = failed[queue.name].newest[:SAMPLED_SCHEDULED]
            name_top_retry(queue, [parse_job(payload, "failed", now, at) for payload, at in newest])


def lost_job_alerts(processes: list[Process]) -> list[Alert]:
    """One for each queue. It names the jobs, so that the history keeps what Redis will not."""
    lost = defaultdict(list)
    for process in (each for each in processes if not each.is_live):
        for job in process.jobs:
            lost[job.queue].append((job, process.worker))
    alerts = []
    for queue, jobs in lost.items():
        named = ", ".join(f"{cut(job.task, 80)} {cut(str(job.id), 40)}" for job, _ in jobs[:_NAMED_LOST_JOBS])
        worker, more = jobs[0][1], ", …" if jobs[_NAMED_LOST_JOBS:] else ""
        message = (
            f"{queue}: {plural(len(jobs), 'job')} lost if {worker.name} was killed, as it has been "
            f"silent for {duration(worker.last_seen_s or 0)}: {named}{more}"
        )
        alerts.append(Alert("stuck", "critical", queue, message, firing_s=worker.last_seen_s))
    return alerts


def _is_moving(queue: Queue) -> bool:
    return queue.last_start_s is not None and queue.last_start_s <= _MOVING_WITHIN_S


def _count_idle(queues: list[Queue], serving: list[Process]) -> None:
    """A thread that looks spare beside a backlog that moves was only between two jobs."""
    moving = {queue.name for queue in queues if queue.pending and _is_moving(queue)}
    idle: Counter[str] = Counter()
    for process in serving:
        idle.update(
            {
                name
                for each in process.idle_capsules()
                if moving.isdisjoint(each.queues)
                for name in each.queues
            }
        )
    for queue in queues:
        queue.idle_workers = idle[queue.name]
