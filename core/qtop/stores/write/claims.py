"""Chooses what a worker runs next: the highest priority first, then whatever has been due longest."""

from itertools import groupby, takewhile

from qtop.stores.database import Transaction, columns
from qtop.stores.read.lanes import Head
from qtop.stores.records import Claim, ClaimedJob, ClaimRequest
from qtop.stores.states import PENDING, RESERVED
from qtop.stores.write.starting import Retrying, Starter, holder
from qtop.stores.write.transitions import IdSet

_END_OF_TIME = 1e18
_CLOCK_STEP_S = 1  # A job from further in the future than this shows that the clock has stepped back.
_FIRST_OF_LANE = f"""SELECT {columns(ClaimedJob)} FROM jobs INDEXED BY jobs_in_order
    WHERE state = {PENDING} AND lane = :lane AND state_at <= :due_by
    ORDER BY state_at, id LIMIT :limit FOR UPDATE SKIP LOCKED"""
# The inner query only chooses ids, because PostgreSQL would lock every row that it looked at.
_FIRST_OF_LANES = f"""SELECT {columns(ClaimedJob)} FROM jobs
    WHERE id = ANY(ARRAY(SELECT id FROM ({{first}}) AS first)) AND state + 0 = {PENDING}
    ORDER BY state_at, id FOR UPDATE SKIP LOCKED"""
_SHARES = """SELECT lane + 0, count(*) FROM jobs WHERE id = ANY(ARRAY(SELECT id FROM ({first}) AS first))
    GROUP BY lane + 0"""


def claim(
    tx: Transaction, heads: list[Head], request: ClaimRequest, retrying: Retrying, *, may_wait: bool
) -> Claim | None:
    due_by = request.due_by or _END_OF_TIME
    heads = [head for head in heads if head.due_at <= due_by and request.accepts(head.options)]
    if not heads:
        return None
    if tx.overlaps_writers:
        due_by = min(due_by, _latest_claimable(tx, heads))
    starter = Starter(tx, request, retrying, due_by, may_wait=may_wait)
    if request.free_slots:
        _fill_slots(tx, heads, starter, request.free_slots, due_by)
        return starter.claim if starter.claim.jobs else None
    for position, head in enumerate(heads):
        if request.batch_size > 1 and _may_batch(request, head):
            if batch := _reserve_batch(tx, heads[position:], request, due_by):
                return batch
        elif starter.start(head, 1):
            return starter.claim
    return None


def _latest_claimable(tx: Transaction, heads: list[Head]) -> float:
    """Leaves out jobs that came after the heads were read: they could overtake one in a new lane."""
    newest = max(head.due_at for head in heads)
    return max(tx.now, newest) if newest < tx.now + _CLOCK_STEP_S else _END_OF_TIME


def _fill_slots(tx: Transaction, heads: list[Head], starter: Starter, free: int, due_by: float) -> None:
    for _, alike in groupby(heads, lambda head: head.options.priority):
        peers = list(alike)
        if peers[1:] and free > 1:
            # Each lane gets its share of the longest due. One that falls short of it is held back.
            first = tx.first_in_lanes(f"state = {PENDING} AND state_at <= :due_by", "state_at, id")
            lanes = [head.lane for head in peers[:free]]
            shares = dict(tx.rows(_SHARES.format(first=first), lanes=lanes, limit=free, due_by=due_by))
            for head in [head for head in peers if head.lane in shares]:
                free -= (started := starter.start(head, shares[head.lane]))
                if started < shares[head.lane]:
                    peers.remove(head)
        for head in peers:
            if not free:
                return
            free -= starter.start(head, free)


def _may_batch(request: ClaimRequest, head: Head) -> bool:
    return head.options.task in request.fast_tasks and head.options.may_batch and not head.runs_alone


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
    tx.run(sql, **holder(tx, request), **chosen.parameters)
    waits_s = {head.lane: tx.age(head.due_at) for head in peers[: len(lanes)]}
    return Claim(request.token, jobs, lanes, is_batch=True, waits_s=waits_s)
