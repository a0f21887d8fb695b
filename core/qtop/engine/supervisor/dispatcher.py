"""Records workers' results, and claims their next jobs."""

import json
import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from qtop.engine.follow_ups import add_follow_ups
from qtop.engine.supervisor.duty import NEVER, Duty
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.errors import BadInput
from qtop.stores import Store
from qtop.stores.records import Claim, ClaimRequest, LogEntry, Report, TaskSpec, implementations

_LONG_BATCH = 200
_LOOK_EVERY_S = 1
_LARGEST_CLAIM = (
    1024  # For a worker with more slots than this, so that it can begin while the rest are claimed.
)


class Dispatcher(Duty):
    def __init__(
        self, store: Store, pool: Pool, due_by: float | None, on_scheduled: Callable[[], None]
    ) -> None:
        """With `due_by` it claims only jobs that were due by then, and by default those of any queue."""
        super().__init__()
        self._store, self._pool, self._due_by = store, pool, due_by
        self._on_scheduled = on_scheduled
        self._unrecorded: list[Report] = []
        self._unlogged: deque[LogEntry] = deque()
        self._undelivered: set[int] = set()  # Tokens of claims that may have been made, though no reply came.
        self._last_run_succeeded = True
        self._again_in_s = NEVER
        self._tokens = random.Random()

    @property
    def has_reports(self) -> bool:
        return bool(self._unrecorded or self._unlogged)

    @property
    def has_results(self) -> bool:
        return bool(self._unrecorded)

    def add(self, reports: list[Report], log_entries: Sequence[LogEntry] = ()) -> None:
        if reports or log_entries:
            self._unrecorded += reports
            self._unlogged += log_entries
            self.request()

    def take_undelivered(self) -> set[int]:
        tokens, self._undelivered = self._undelivered, set()
        return tokens

    def run(self, now: float) -> float:
        idle = self._pool.idle_workers()
        # A long batch is recorded after the next is handed out, so that its worker does not wait for that.
        # Not after a run that failed: more batches could pile up, and a crash would make them all run again.
        may_defer = idle and self._last_run_succeeded
        self._last_run_succeeded, self._again_in_s = False, NEVER
        self._exchange([report for report in self._unrecorded if not (may_defer and _is_long(report))], idle)
        self.record_reports()
        self._last_run_succeeded = True
        # A producer on another host may die between its commit and its notification.
        return min(self._again_in_s, _LOOK_EVERY_S if self._store.database.is_shared_by_hosts else NEVER)

    def record_reports(self) -> None:
        self._exchange(self._unrecorded, [])
        while self._unlogged:
            self._store.admin.log(self._unlogged[0])
            self._unlogged.popleft()

    def claim_request(self, worker: WorkerProcess) -> ClaimRequest:
        pool = self._pool
        free = pool.room_of(worker) - worker.job_count
        serves_all = self._due_by is not None and not pool.settings.queues
        return ClaimRequest(
            worker=worker.id,
            worker_name=worker.name,
            token=self._tokens.getrandbits(62) + 1,
            tasks=worker.tasks,
            queues=None if serves_all else pool.queues,
            fast_tasks=pool.batch_sizing.fast_tasks,
            batch_size=pool.batch_sizing.size,
            due_by=self._due_by,
            runs_apart=False if worker.concurrency > 1 else pool.is_apart(worker) or None,
            free_slots=min(free, _LARGEST_CLAIM) if worker.concurrency > 1 else None,
            running_by_lane=worker.limited_lanes,
        )

    def request_for_any_job(self, worker: WorkerProcess) -> ClaimRequest:
        """That some worker here could run."""
        return replace(self.claim_request(worker), tasks=implementations(self._pool.tasks), runs_apart=None)

    def add_follow_ups(self, reports: list[Report]) -> None:
        add_follow_ups(reports, self._known_tasks)

    def _known_tasks(self) -> dict[str, TaskSpec]:
        return self._store.workers.published_tasks() | {spec.options.task: spec for spec in self._pool.tasks}

    def _exchange(self, reports: list[Report], idle: list[WorkerProcess]) -> None:
        if not reports and not idle:
            return
        self.add_follow_ups(reports)
        requests = [self.claim_request(worker) for worker in idle]
        busy = {worker.id: worker.job_count for worker in self._pool.workers}
        tokens = {request.token for request in requests}
        self._undelivered |= tokens
        try:
            exchanged = self._store.dispatch.exchange(reports, requests, busy)
        except BadInput as error:
            _drop_text(reports, str(error))
            raise
        self._undelivered -= tokens
        claims, recorded = exchanged.claims, set(reports)
        if any(len(claim.jobs) == _LARGEST_CLAIM and not claim.is_batch for claim in claims.values()):
            self._again_in_s = 0
        elif exchanged.again_in_s is not None:
            self._again_in_s = exchanged.again_in_s
        self._unrecorded = [report for report in self._unrecorded if report not in recorded]
        if _may_have_scheduled(reports, claims.values()):
            self._on_scheduled()
        for worker in idle:
            self._pool.assign(worker, claims.get(worker.id))


def _may_have_scheduled(reports: list[Report], claims: Iterable[Claim]) -> bool:
    """A retry, a follow-up or a schedule's next run. The store tells only other supervisors of those."""
    return any(options.cron for claim in claims for options in claim.lanes.values()) or any(
        result.state in ("failed", "scheduled") or result.follow_ups
        for report in reports
        for result in report.results
    )


def _is_long(report: Report) -> bool:
    return len(report.quick_successes) >= _LONG_BATCH and not report.unstarted and not report.running


def _drop_text(reports: list[Report], reason: str) -> None:
    """The store refused some value. Whichever it was, it must not hold up every result for good."""
    for report in reports:
        report.log = []
        for result in report.results:
            log.warning("Dropping the output of job %s: %s", result.job_id, reason)
            result.output, result.progress = [], None
            result.result = result.result and json.dumps(json.loads(result.result))  # In ASCII.
            result.error = result.error and ascii(result.error)[1:-1]
