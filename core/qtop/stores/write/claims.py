"""Chooses what a worker runs next: the highest priority first, then whatever has been due longest."""

from itertools import takewhile

from qtop.stores.database import Transaction, columns
from qtop.stores.read.lanes import STARTABLE_IN_LANE, Head
from qtop.stores.records import Claim, ClaimedJob, ClaimRequest
from qtop.stores.states import PENDING, PROCESSING, RESERVED
from qtop.stores.write.expiry import HAS_EXPIRED
from qtop.stores.write.transitions import IdSet

_END_OF_TIME = 1e18
_START = f"""UPDATE jobs SET state = {PROCESSING}, due_at = state_at, state_at = :now, token = :token,
        worker = :worker, worker_name = :worker_name, lock = :lock, attempts = attempts + 1
    WHERE id = ({STARTABLE_IN_LANE.format(lane=":lane")} AND state_at <= :due_by
        AND NOT {HAS_EXPIRED} ORDER BY state_at, id LIMIT 1 {{locking}})
    RETURNING id, attempts - 1, payload, cause, due_at"""
_START_WAITING = _START.format(locking="FOR UPDATE")
_START_SKIPPING = _START.format(locking="FOR UPDATE SKIP LOCKED")
_FIRST_OF_LANE = f"""SELECT {columns(ClaimedJob)} FROM jobs INDEXED BY jobs_in_order
    WHERE state = {PENDING} AND lane = :lane AND state_at <= :due_by
    ORDER BY state_at, id LIMIT :limit FOR UPDATE SKIP LOCKED"""
# The inner query only chooses ids, because PostgreSQL would lock every row that it looked at.
_FIRST_OF_LANES = f"""SELECT {columns(ClaimedJob)} FROM jobs
    WHERE id = ANY(ARRAY(SELECT id FROM ({{first}}) AS first)) AND state + 0 = {PENDING}
    ORDER BY state_at, id FOR UPDATE SKIP LOCKED"""


def claim(tx: Transaction, heads: list[Head], request: ClaimRequest, *, may_wait: bool) -> Claim | None:
    """`may_wait` says that the transaction holds no row yet, so waiting for one cannot deadlock."""
    due_by = _END_OF_TIME if request.due_by is None else request.due_by
    heads = [head for head in heads if head.due_at <= due_by and request.accepts(head.options)]
    for position, head in enumerate(heads):
        if request.batch_size > 1 and _may_batch(request, head):
            claimed = _reserve_batch(tx, heads[position:], request, due_by)
        else:
            claimed = _start_one(tx, head, request, due_by, may_wait)
        if claimed:
            return claimed
    return None


def _may_batch(request: ClaimRequest, head: Head) -> bool:
    return head.options.task in request.fast_tasks and head.options.may_batch and not head.runs_alone


def _start_one(
    tx: Transaction, head: Head, request: ClaimRequest, due_by: float, may_wait: bool
) -> Claim | None:
    options, lane = head.options, head.lane
    # Each request that merges into a job locks its row, so always to skip locked rows could starve it.
    sql = _START_WAITING if options.coalesce and may_wait else _START_SKIPPING
    values = {"now": tx.now, "lane": lane, "due_by": due_by, "lock": options.lock, **_holder(tx, request)}
    values["expired_by"] = tx.now - options.expires if options.expires else 0
    for job_id, attempts, payload, cause, due_at in tx.rows(sql, **values):
        tx.counters.count(lane, PENDING, -1, cause)
        tx.counters.count(lane, PROCESSING, 1, cause)
        tx.started.append(options)
        job = ClaimedJob(job_id, lane, attempts, payload)
        return Claim(request.token, [job], {lane: options}, is_batch=False, waits_s={lane: tx.age(due_at)})
    return None


def _reserve_batch(tx: Transaction, heads: list[Head], request: ClaimRequest, due_by: float) -> Claim | None:
    """The jobs that single claims would have taken next, in the same order."""
    limit, priority = request.batch_size, heads[0].options.priority
    peers = [head for head in heads[: limit + 1] if head.options.priority == priority]
    lanes = {head.lane: head.options for head in takewhile(lambda head: _may_batch(request, head), peers)}
    if len(peers) > len(lanes):
        due_by = peers[len(lanes)].due_at  # The batch ends before the first job that must run alone.
    jobs = []
    if len(lanes) > 1:
        first = tx.first_in_lanes(f"state = {PENDING} AND state_at <= :due_by", "state_at, id")
        sql = _FIRST_OF_LANES.format(first=first)
        jobs = tx.fetch(ClaimedJob, sql, lanes=list(lanes), limit=limit, due_by=due_by)
    if not jobs:  # There is one lane, or another supervisor is taking the first jobs of the several.
        jobs = tx.fetch(ClaimedJob, _FIRST_OF_LANE, lane=heads[0].lane, limit=limit, due_by=due_by)
    if not jobs:
        return None
    chosen = IdSet([job.id for job in jobs])
    sql = f"""UPDATE jobs SET state = {RESERVED}, token = :token, worker = :worker, worker_name = :worker_name
        WHERE {chosen.condition}"""
    tx.run(sql, **_holder(tx, request), **chosen.parameters)
    waits_s = {head.lane: tx.age(head.due_at) for head in peers[: len(lanes)]}
    return Claim(request.token, jobs, lanes, is_batch=True, waits_s=waits_s)


def _holder(tx: Transaction, request: ClaimRequest) -> dict[str, object]:
    name = request.worker_name and tx.storable(request.worker_name)
    return {"token": request.token, "worker": request.worker, "worker_name": name}
