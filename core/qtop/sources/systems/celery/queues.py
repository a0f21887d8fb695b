"""Puts what is in Redis together with what the workers have said, as each queue's facts."""

from collections import Counter, defaultdict

from msgspec import Struct
from msgspec.structs import replace

from qtop.health.workers import is_idle
from qtop.model import RECENT_S, UNKNOWN_QUEUE, Alert, Job, Queue, RunningJob, Worker, greatest, least
from qtop.sources.support import parsing
from qtop.sources.support.grouping import group_by_cause, other_with_most_dead, top_of
from qtop.sources.support.job_times import longest_running, warn_after_s
from qtop.sources.systems.celery.backlog import Backlog
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.failures import Failure
from qtop.sources.systems.celery.heard import HeardFailures
from qtop.sources.systems.celery.held import Held
from qtop.sources.systems.celery.inspection import Inspector
from qtop.sources.systems.celery.results import Backend
from qtop.sources.systems.celery.workers import WorkerState
from qtop.text import plural

_SAMPLED_FAILURES = 50


class Reading(Struct, kw_only=True):
    """One poll's. Hold the cluster's lock to use it."""

    now: float
    cluster: Cluster
    inspector: Inspector
    backend: Backend | None
    backlogs: dict[str, Backlog]
    held: list[Held]
    stopping: list[Job] = []  # Running on workers that have left to stop.
    listened_s: float | None
    trusted_wait_s: float  # A shorter lower bound says nothing of a backlog that was there before qtop.

    @property
    def knows_worker_queues(self) -> bool:
        cluster = self.cluster
        return not cluster.workers.may_have_unlisted(cluster.bindings.workers) and all(
            cluster.queues_of(worker) is not None for worker in cluster.workers.live
        )

    @property
    def knows_failures(self) -> bool:
        """Whether to have found none says anything."""
        workers, backend = self.cluster.workers.live, self.backend
        has_events = any(each.sends_task_events for each in workers) and all(
            each.sends_task_events or not each.starts for each in workers
        )
        return has_events or bool(backend and backend.is_certain and backend.is_scanned)

    def workers(self) -> list[Worker]:
        rows = []
        for _, worker in sorted(self.cluster.workers.by_name.items()):
            row = replace(worker.row(self.now), queues=self.cluster.queues_of(worker) or ())
            if not worker.is_lost and worker.knows_running(self.now):
                jobs = longest_running(self._running(worker))
                row.jobs = None if jobs is None else tuple(jobs)
            rows.append(row)
        return rows

    def poll_queues(self, heard: HeardFailures) -> list[Queue]:
        """Once for each poll, since it adds a sample to each queue's totals."""
        cluster, now = self.cluster, self.now
        failures, held, serving = cluster.failures.by_queue(now), defaultdict(list), defaultdict(list)
        running_ids = {task_id for worker in cluster.workers.live for task_id in worker.running}
        for each in self.held:
            if each.task.id not in running_ids:
                held[each.task.queue or UNKNOWN_QUEUE].append(each)
        for worker in cluster.workers.live:
            served = cluster.queues_of(worker)
            for name in {*(served or ()), *(each.task.queue for each in worker.running.values())}:
                serving[name].append(worker)
        names = {*self.backlogs, *held, *failures, *+cluster.failures.unlisted_dead, *heard.failing_queues}
        if cluster.totals.has_unplaced(now):
            names.add(UNKNOWN_QUEUE)
        has_unplaced_dead = bool(cluster.failures.unlisted_dead[UNKNOWN_QUEUE]) or any(
            each.is_final for each in failures.get(UNKNOWN_QUEUE, ())
        )
        queues, is_placed = [Queue(name) for name in sorted(names)], self.knows_worker_queues
        for queue in queues:
            workers = serving[queue.name]
            if not is_placed:
                self._count_known_workers(queue, workers)
            self._add_totals(queue, workers)
            self._add_running(queue, workers, is_placed=is_placed)
            self._add_waiting(queue, held[queue.name])
            self._add_failures(queue, failures.get(queue.name, []), has_unplaced_dead=has_unplaced_dead)
            if queue.dead is None and not (
                self.backend and (self.backend.is_certain or self.backend.is_heard)
            ):
                heard.exchange(queue)
                queue.hides_failures = _hides_failures(queue, workers)
                if queue.hides_failures and queue.top_failure:
                    queue.top_failure.first_seen_s = None  # It may have begun before qtop listened.
        cluster.totals.polled(names, now)
        return queues

    def alerts(self) -> list[Alert]:
        stranded = Counter(each.task.queue for each in self.held if each.task.id in self.inspector.stranded)
        served = {name for worker in self.cluster.workers.live for name in worker.queues or ()}
        return [
            Alert(
                "stuck",
                "warning",
                queue,
                f"{queue}: a lost or stopping worker holds {plural(count, 'task')} or more; "
                "a lost one's return only after the visibility timeout",
            )
            for queue, count in stranded.items()
            if queue in served  # With no worker, `no_workers` says more.
        ]

    def _running(self, worker: WorkerState, queue: str | None = None) -> list[RunningJob | None]:
        jobs: list[RunningJob | None] = []
        for each in worker.running.values():
            if queue in (None, each.task.queue):
                name, running_s = each.task.name or "?", worker.running_s(each, self.now)
                limit_s = warn_after_s(self.cluster.application.time_limits.get(name))
                jobs.append(
                    None
                    if running_s is None
                    else RunningJob(each.task.id, name, running_s, limit_s, worker.name)
                )
        return jobs

    def _count_known_workers(self, queue: Queue, workers: list[WorkerState]) -> None:
        """Others may serve it too, so to find none says nothing."""
        rows = [each.row(self.now) for each in workers if queue.name in (self.cluster.queues_of(each) or ())]
        queue.workers, queue.idle_workers = len(rows) or None, sum(map(is_idle, rows)) or None

    def _add_totals(self, queue: Queue, workers: list[WorkerState]) -> None:
        has_events = bool(workers) and all(worker.sends_task_events for worker in workers)
        self.cluster.totals.fill_in(
            queue,
            self.now,
            self.listened_s or 0,
            counts_ends=queue.name == UNKNOWN_QUEUE
            or has_events
            or (bool(workers) and all(worker.is_counted for worker in workers)),
            hears_failures=has_events or bool(self.backend and self.backend.is_heard),
        )

    def _add_running(self, queue: Queue, workers: list[WorkerState], *, is_placed: bool) -> None:
        jobs = [job for worker in workers for job in self._running(worker, queue.name)]
        processing = sum(job.queue == queue.name for job in self.stopping)
        for worker in workers:
            is_own = self.cluster.queues_of(worker) == (queue.name,)
            if is_own and worker.active is not None and worker.is_responsive(self.now):
                processing += worker.active
            elif worker.knows_running(self.now):
                processing += sum(each.task.queue == queue.name for each in worker.running.values())
            else:
                return
        if is_placed or (processing and self.inspector.is_answered):
            queue.processing = processing
        if (is_placed or jobs) and all(worker.knows_running(self.now) for worker in workers):
            queue.running = longest_running(jobs)

    def _add_waiting(self, queue: Queue, held: list[Held]) -> None:
        now, backlog = self.now, self.backlogs.get(queue.name) or Backlog()
        counts: defaultdict[str, float] = defaultdict(float)
        for each in held:
            counts[each.state(now)] += each.weight
        queue.pending = backlog.size + round(counts["pending"])
        queue.scheduled, queue.failed = round(counts["scheduled"]), round(counts["failed"])
        queue.claimable, queue.held_by = backlog.size, "workers (prefetched)"
        limited = self.cluster.application.rate_limited
        if any(each.task.name in limited and each.state(now) == "pending" for each in held):
            queue.claimable, queue.held_by = 0, "a rate limit"  # A worker that waits for one fetches no more.
        queue.last_start_s = least(queue.last_start_s, parsing.since(backlog.taken_at, now))
        due = [each.due_at for each in held if each.due_at and each.state(now) == "pending"]
        # Where the running tasks are unknown, a held one may be running, to be acknowledged late.
        held_s = parsing.since(min(due, default=None), now) if queue.running is not None else None
        waited_s = greatest(held_s, backlog.waited_s)
        if not backlog.predates_watching or (waited_s or 0) > self.trusted_wait_s:
            queue.oldest_wait_s = waited_s

    def _add_failures(self, queue: Queue, failures: list[Failure], *, has_unplaced_dead: bool) -> None:
        now, backend = self.now, self.backend
        dead, kept = [each for each in failures if each.is_dead], self.cluster.failures
        if count := len(dead) + kept.unlisted_dead[queue.name]:
            # Those that are not listed are older than any that is.
            newest = next(iter(dead or kept.by_id.values()), None)
            queue.dead, queue.newest_dead_s = count, parsing.since(newest.ended_at if newest else None, now)
        elif backend and backend.is_certain and backend.is_scanned and not has_unplaced_dead:
            queue.dead = 0
        waiting = {each.task.id for each in self.held if each.task.retries} if failures else set()
        current = [
            each
            for each in failures
            if each.is_final or each.task.id in waiting or now - (each.ended_at or 0) < RECENT_S
        ]
        groups = group_by_cause(each.as_job(now) for each in current[:_SAMPLED_FAILURES])
        for group in groups if current[_SAMPLED_FAILURES:] else ():
            group.first_seen_s = None
        queue.top_failure, queue.top_dead = top_of(groups), other_with_most_dead(groups)


def _hides_failures(queue: Queue, workers: list[WorkerState]) -> bool:
    """Given that no result backend shows them."""
    if queue.recent is None or queue.recent.is_brief:
        return any(worker.starts for worker in workers) or bool(queue.recent and queue.recent.failed)
    return queue.recent.failed is None and least(queue.last_start_s, queue.last_end_s) is not None
