"""Hands jobs to workers, and takes their results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from qtop.stores.database import Database, Operations, Transaction, reads, writes
from qtop.stores.read.lanes import oldest_by_lane, oldest_of_all, pauses
from qtop.stores.records import Claim, ClaimRequest, Exchanged, HeldJob, Report, Update, WorkerStatus
from qtop.stores.states import BLOCKED, IS_HELD, PENDING, PROCESSING, RESERVED, TIMED
from qtop.stores.write.claim_order import ClaimOrder
from qtop.stores.write.claims import claim
from qtop.stores.write.results import record
from qtop.stores.write.runs import Printed, save_output
from qtop.stores.write.schedules import advance_schedules
from qtop.stores.write.starting import Retrying
from qtop.stores.write.transitions import lock_jobs, lock_oldest, make_pending

_PROMOTED_PER_STEP = 2000
_WHILE_LOCKED_S = 0.1  # Another transaction has the due rows.
_COUNT_FOR_WORKER = """UPDATE workers SET processed = processed + :succeeded, failed = failed + :failed,
    active_jobs = :active_jobs WHERE id = :id"""


class Dispatch(Operations):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._order = ClaimOrder()

    @writes(durable=False)
    def exchange(
        self,
        tx: Transaction,
        reports: Sequence[Report],
        requests: Sequence[ClaimRequest],
        busy: Mapping[str, int] | None = None,
    ) -> Exchanged:
        """Record results, then claim for idle workers, in one transaction.

        `busy` says how many jobs each worker has still, whatever it reports.
        """
        counts, active_jobs = record(tx, reports), Counter(busy)
        claims: dict[str, Claim] = {}
        heads, retrying = None, Retrying()
        for request in requests:
            take = partial(claim, tx, request=request, retrying=retrying, may_wait=not reports and not claims)
            if heads is None and (claimed := take(self._order.read_first(tx, request))):
                if len(claimed.jobs) < (request.free_slots or 0):
                    retrying.within(0)  # Later lanes may have more.
            else:
                heads = self._order.read_all(tx) if heads is None else heads
                claimed = take(heads)
            if claimed:
                claims[request.worker], heads = claimed, None
                active_jobs[request.worker] += 1 if claimed.is_batch else len(claimed.jobs)
        advance_schedules(tx)
        changes = [
            {
                "id": worker,
                "succeeded": counts[worker].succeeded,
                "failed": counts[worker].failed,
                "active_jobs": active_jobs[worker],
            }
            for worker in sorted(counts.keys() | claims.keys())
        ]
        tx.run_each(_COUNT_FOR_WORKER, changes)
        return Exchanged(claims, retrying.in_s)

    def promote_due(self) -> float | None:
        """Make due jobs pending. Returns the seconds until it is worth calling again; 0 if it moved any."""
        wait_s = self._until_next_due()
        return _WHILE_LOCKED_S if wait_s == 0 and not self._promote() else wait_s

    @reads
    def _until_next_due(self, tx: Transaction) -> float | None:
        times = [at for state in TIMED if (at := oldest_of_all(tx, state)) is not None]
        return max(0.0, min(times) - tx.now) if times else None

    @writes(durable=False)
    def _promote(self, tx: Transaction) -> int:
        """Every lane gets a share of the step, so that a crowd in one keeps no other's job from its turn."""
        promoted = 0
        for state in TIMED:
            lanes = [lane for lane, at in oldest_by_lane(tx, state).items() if at <= tx.now]
            share = max(1, _PROMOTED_PER_STEP // max(1, len(lanes)))
            jobs = [job for lane in lanes for job in lock_oldest(tx, state, lane, tx.now, share)]
            make_pending(tx, jobs)
            promoted += len(jobs)
        advance_schedules(tx)
        return promoted

    @reads
    def held_by(self, tx: Transaction, workers: list[str]) -> list[HeldJob]:
        sql = f"""SELECT id, worker, token, attempts, lane, state FROM jobs INDEXED BY jobs_in_order
            WHERE {IS_HELD} AND worker = ANY(:workers)"""
        return [
            HeldJob(job_id, worker, token, attempts, tx.options(lane), state)
            for job_id, worker, token, attempts, lane, state in tx.rows(sql, workers=workers)
        ]

    @writes(durable=False)
    def save_updates(self, tx: Transaction, updates: Sequence[Update]) -> None:
        held = {(job.id, job.token): job for job in lock_jobs(tx, [each.job_id for each in updates])}
        current = [(each, job) for each in updates if (job := held.get((each.job_id, each.token)))]
        save_output(tx, [Printed(job.id, job.ended_runs + 1, each.chunks) for each, job in current])
        progress = [
            {"id": job.id, "json": tx.storable(each.progress)} for each, job in current if each.progress
        ]
        tx.run_each("UPDATE jobs SET progress = :json WHERE id = :id", progress)

    @writes(durable=False)
    def reclaim(self, tx: Transaction, worker: WorkerStatus, reports: Sequence[Report]) -> bool:
        """Take back a silent worker's jobs, unless it has beaten since it was found silent."""
        sql = "UPDATE workers SET active_jobs = 0 WHERE id = :id AND last_beat = :last_beat"
        if not tx.run(sql, id=worker.id, last_beat=worker.last_beat):
            return False
        record(tx, reports)
        return True

    @reads
    def has_work(self, tx: Transaction, request: ClaimRequest) -> bool:
        """Whether anything it could run is due, though locked. With `due_by`, runs by others count too."""
        paused = pauses(tx)
        due_by = tx.now if request.due_by is None else request.due_by
        lanes = [
            lane
            for state in (PENDING, RESERVED, BLOCKED, *TIMED)
            for lane, at in oldest_by_lane(tx, state).items()
            if at <= due_by or (request.due_by is None and state == PENDING)
        ]
        if request.due_by is not None:
            sql = f"""SELECT lane FROM jobs INDEXED BY jobs_in_order
                WHERE state = {PROCESSING} AND due_at <= :due_by AND state_at >= :due_by"""
            lanes += tx.values(sql, due_by=due_by)
        return any(request.accepts(each) and each.queue not in paused for each in map(tx.options, lanes))

    @reads
    def now(self, tx: Transaction) -> float:
        return tx.now
