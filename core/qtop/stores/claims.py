"""Chooses what a worker runs next: the highest priority first, then whatever has been due longest."""

from itertools import takewhile
from typing import NamedTuple

from qtop.stores.database import Transaction
from qtop.stores.moves import among, in_occupied
from qtop.stores.phases import PENDING, PROCESSING, RESERVED, RUNNING_TWIN
from qtop.stores.records import Claim, Options, Want

_NEXT_IN_LANE = f"""SELECT id FROM jobs AS waiting INDEXED BY jobs_in_order
    WHERE state = {PENDING} AND lane = {{lane}} AND (twin IS NULL OR NOT EXISTS (
        SELECT 1 FROM jobs INDEXED BY jobs_running_twins WHERE twin = waiting.twin AND {RUNNING_TWIN}))"""

# One row a lane, so a paused queue or a held lock costs the same however many jobs wait behind it.
_HEADS = f"""SELECT head.at, head.lane, head.suspect FROM occupied
    CROSS JOIN lanes CROSS JOIN jobs AS head
    WHERE lanes.id = occupied.lane
      AND head.id = ({_NEXT_IN_LANE.format(lane="occupied.lane")} ORDER BY at, id LIMIT 1)
      AND NOT EXISTS (SELECT 1 FROM pauses WHERE queue = lanes.queue)
      AND NOT EXISTS (
        SELECT 1 FROM jobs INDEXED BY jobs_locks WHERE lock = lanes.lock AND lock IS NOT NULL)"""

_START = f"""UPDATE jobs SET state = {PROCESSING}, due = at, at = $1, token = $2, worker = $3, lock = $4,
        attempts = attempts + 1
    WHERE id = ({_NEXT_IN_LANE.format(lane="$5")} AND at <= $6 ORDER BY at, id LIMIT 1 {{locking}})
    RETURNING due, id, lane, attempts - 1, payload"""
# A twin's row is locked by each request that joins it, so always skipping it could starve it. But to wait
# for it while holding other rows could deadlock.
_START_WAITING, _START_SKIPPING = (
    _START.format(locking=each) for each in ("FOR UPDATE", "FOR UPDATE SKIP LOCKED")
)

_CLAIMED = "SELECT at, id, lane, attempts, payload FROM jobs"
_OF_ONE_LANE = f"""{_CLAIMED} INDEXED BY jobs_in_order WHERE state = {PENDING} AND lane = $1 AND at <= $3
    ORDER BY at, id LIMIT $2 FOR UPDATE SKIP LOCKED"""
_OF_LANES = f"""{_CLAIMED} WHERE id = ANY(ARRAY(SELECT id FROM ({{first}}) AS first))
    AND state + 0 = {PENDING} FOR UPDATE SKIP LOCKED"""

_END_OF_TIME = 1e18


class Head(NamedTuple):
    """The next job of a lane that could start now."""

    rank: int
    at: float
    lane: int
    is_suspect: bool
    options: Options


def open_heads(tx: Transaction, lanes: list[int] | None = None) -> list[Head]:
    heads = []
    for at, lane, is_suspect in in_occupied(tx, PENDING, lanes, _HEADS):
        options = tx.lane(lane)
        heads.append(Head(-options.priority, at, lane, is_suspect, options))
    heads.sort()
    return heads


def pauses(tx: Transaction) -> dict[str, tuple[str, float]]:
    """For each paused queue, who paused it and when."""
    return {queue: (actor, at) for queue, actor, at in tx.rows("SELECT queue, actor, at FROM pauses")}


def claim(tx: Transaction, heads: list[Head], want: Want, *, may_wait: bool) -> Claim | None:
    due_by = _END_OF_TIME if want.due_by is None else want.due_by
    heads = [head for head in heads if head.at <= due_by and serves(want, head.options)]
    for position, head in enumerate(heads):
        if want.batch_size > 1 and _batches(want, head):
            claimed = _reserve(tx, heads[position:], want, due_by)
        else:
            claimed = _start(tx, head, want, due_by, may_wait)
        if claimed:
            return claimed
    return None


def serves(want: Want, options: Options) -> bool:
    return options.task in want.tasks and (want.queues is None or options.queue in want.queues)


def _batches(want: Want, head: Head) -> bool:
    return head.options.task in want.fast_tasks and head.options.may_batch and not head.is_suspect


def _start(tx: Transaction, head: Head, want: Want, due_by: float, may_wait: bool) -> Claim | None:
    options = head.options
    sql = _START_WAITING if options.coalesce and may_wait else _START_SKIPPING
    jobs = tx.rows(sql, tx.now, want.token, want.worker, options.lock, head.lane, due_by)
    if not jobs:
        return None
    tx.tally.count(head.lane, PENDING, -1)
    tx.tally.count(head.lane, PROCESSING, 1)
    tx.must_sync |= options.needs_durable_claim
    return Claim(want.token, jobs, {head.lane: options}, is_batch=False)


def _reserve(tx: Transaction, heads: list[Head], want: Want, due_by: float) -> Claim | None:
    """The jobs that single claims would have taken next, in the same order."""
    peers = [head for head in heads[: want.batch_size + 1] if head.rank == heads[0].rank]
    lanes = {head.lane: head.options for head in takewhile(lambda head: _batches(want, head), peers)}
    if len(peers) > len(lanes):
        due_by = peers[len(lanes)].at
    jobs = []
    if len(lanes) > 1:
        first = tx.first_in_lanes(f"state = {PENDING} AND at <= $3", "at, id")
        jobs = sorted(tx.rows(_OF_LANES.format(first=first), list(lanes), want.batch_size, due_by))
    if not jobs:  # There is one lane, or another supervisor is taking the first jobs of the several.
        jobs = tx.rows(_OF_ONE_LANE, heads[0].lane, want.batch_size, due_by)
    if not jobs:
        return None
    chosen, bounds = among([job[1] for job in jobs])
    tx.run(
        f"UPDATE jobs SET state = {RESERVED}, token = $4, worker = $5 WHERE {chosen}",
        *bounds,
        want.token,
        want.worker,
    )
    return Claim(want.token, jobs, lanes, is_batch=True)
