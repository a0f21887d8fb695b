"""Workers, where a system lists them, and which queues they serve."""

from collections import defaultdict
from typing import Any

from qtop.model import Queue, RunningJob, Worker, total
from qtop.sources.support import parsing
from qtop.sources.systems.sql.counts import QueueCounts
from qtop.sources.systems.sql.database import Database, selected
from qtop.sources.systems.sql.layout import NULL, Layout, Pools

# pg-boss keeps the row of a crashed process for days.
_STALE_SHOWN_S = 3600
_NAMED_JOBS = 5
_STARTING_S = 2


class Pool:
    """Some of a worker's threads, which serve the same queues."""

    def __init__(self, row: Any, has_patterns: bool) -> None:
        self.row, self.slots = row, parsing.count(row.slots)
        self.knows_queues = row.queues is not None
        spelled = row.queues or ""
        self._has_patterns, self._excludes = has_patterns, has_patterns and spelled.startswith("-")
        names = spelled.lstrip("+-").split(",") if has_patterns else [spelled]
        self._patterns = [name.strip() if has_patterns else name for name in names if name]

    @property
    def worker_name(self) -> str:
        row = self.row
        return str(row.name or ":".join(filter(None, (row.hostname, row.pid))) or row.id)

    @property
    def named_queues(self) -> list[str]:
        return [] if self._excludes else [name for name in self._patterns if "*" not in name]

    def serves(self, queue: str) -> bool:
        return self._excludes != any(
            queue.startswith(pattern.partition("*")[0])
            if self._has_patterns and "*" in pattern
            else queue == pattern
            for pattern in self._patterns
        )


class Workers:
    def __init__(self, database: Database, layout: Layout, now: float) -> None:
        self._now = now
        self._jobs_name_workers = all(
            each.worker != NULL for each in layout.rows if each.stage == "processing"
        )
        self._pools = _read_pools(database, layout.workers) if layout.workers else []
        self._live = [pool for pool in self._pools if not pool.row.is_stale]

    @property
    def name_their_queues(self) -> bool:
        return all(pool.knows_queues for pool in self._live)

    def named_queues(self) -> set[str]:
        return {name for pool in self._live for name in pool.named_queues}

    def rows(self, queues: list[Queue], by_queue: dict[str, QueueCounts]) -> list[Worker]:
        """Also counts each queue's workers."""
        running: dict[str | None, list[tuple[str, RunningJob]]] = defaultdict(list)
        for queue in queues:
            for job in filter(None, by_queue[queue.name].running):
                running[job.worker].append((queue.name, job))
        idle = {pool for pool in self._live if self._is_idle(pool, running[pool.row.id])}
        for queue in queues:
            self._count(queue, idle, len(by_queue[queue.name].running))
        by_id: dict[str, list[Pool]] = defaultdict(list)
        for pool in self._pools:
            by_id[pool.row.id].append(pool)
        return [self._worker(pools, queues, [job for _, job in running[key]]) for key, pools in by_id.items()]

    def _is_idle(self, pool: Pool, running: list[tuple[str, RunningJob]]) -> bool:
        uptime_s = self._age(pool.row.started)
        has_room = sum(pool.serves(queue) for queue, _ in running) < (pool.slots or 0)
        return has_room and (uptime_s is None or uptime_s >= _STARTING_S)

    def _count(self, queue: Queue, idle: set[Pool], seen_running: int) -> None:
        serving = [pool for pool in self._live if pool.serves(queue.name)]
        if not serving and not self.name_their_queues:
            return
        queue.workers = len({pool.row.id for pool in serving})
        if (slots := total([pool.slots for pool in serving])) is None:
            return
        if slots <= (queue.processing or 0):
            queue.idle_workers = 0
        elif self._jobs_name_workers and seen_running == queue.processing:
            queue.idle_workers = len({pool.row.id for pool in serving if pool in idle})

    def _worker(self, pools: list[Pool], queues: list[Queue], jobs: list[RunningJob]) -> Worker:
        row = pools[0].row
        worker = Worker(
            id=row.id,
            name=pools[0].worker_name,
            queues=tuple(queue.name for queue in queues if any(pool.serves(queue.name) for pool in pools)),
            status="stale" if row.is_stale else "active",
            active_jobs=total([parsing.count(pool.row.active) for pool in pools]),
            processed=parsing.count(row.processed),
            failed=parsing.count(row.failed),
            last_seen_s=self._age(row.seen),
            uptime_s=self._age(row.started),
            concurrency=total([pool.slots for pool in pools]),
            hostname=row.hostname or None,
            pid=parsing.count(row.pid),
            registered_at=parsing.iso(parsing.moment(row.started)),
        )
        if self._jobs_name_workers:
            worker.active_jobs = len(jobs)
            worker.jobs = tuple(sorted(jobs, key=lambda job: -job.running_s)[:_NAMED_JOBS])
        elif worker.active_jobs:  # Its own count is as old as its heartbeat.
            running = sum(queue.processing or 0 for queue in queues if queue.name in worker.queues)
            worker.active_jobs = min(worker.active_jobs, running)
        return worker

    def _age(self, at: Any) -> float | None:
        return parsing.since(parsing.moment(at), self._now)


def worker_names(database: Database, layout: Layout) -> dict[str, str]:
    """By id."""
    pools = _read_pools(database, layout.workers) if layout.workers else []
    return {pool.row.id: pool.worker_name for pool in pools}


def _read_pools(database: Database, pools: Pools) -> list[Pool]:
    texts = "id", "name", "hostname", "queues", "pid", "slots", "active", "processed", "failed"
    columns = {
        **{name: database.text(getattr(pools, name)) for name in texts},
        **{name: database.epoch(getattr(pools, name)) for name in ("started", "seen")},
        "is_stale": pools.is_stale,
    }
    rows = database.select(
        f"""SELECT {selected(columns)} FROM {pools.table}
        WHERE ({pools.where}) AND {pools.seen} > {database.ago(_STALE_SHOWN_S)} ORDER BY 2, 1"""
    )
    return [Pool(row, pools.has_patterns) for row in rows]
