"""Groups failed and dead jobs by cause, from counters."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from qtop.masking import MaskedCall
from qtop.model import FailureGroup, Queue
from qtop.stores.database import Transaction
from qtop.stores.moves import oldest_by_lane
from qtop.stores.phases import FAILED
from qtop.stores.records import call_in

MOST_GROUPS = 1000

_COUNTS = """SELECT cause, lane, CAST(sum(failed) AS bigint), CAST(sum(dead) AS bigint), max(last_end)
    FROM tallies WHERE slot = 0 AND cause > 0 GROUP BY cause, lane HAVING sum(failed + dead) > 0"""

_OVERDUE = f"""SELECT cause, lane, count(*) FROM jobs INDEXED BY jobs_in_order
    WHERE state = {FAILED} AND lane = ANY($1) AND at <= $2 GROUP BY cause, lane"""

_OF_GROUP = "FROM jobs INDEXED BY jobs_by_cause WHERE cause = $1 AND cause IS NOT NULL AND lane = $2"
_EXAMPLE = f"""SELECT (SELECT min(failing_since) {_OF_GROUP}), error, payload
    {_OF_GROUP} ORDER BY failing_since DESC LIMIT 1"""


class _Part(NamedTuple):
    cause: int
    lane: int
    jobs: int
    dead: int
    last_end: float


def failure_groups(tx: Transaction) -> list[FailureGroup]:
    groups = sorted(_grouped(tx, lambda cause, lane: cause), key=_size, reverse=True)
    return [_described(tx, parts) for parts in groups[:MOST_GROUPS]]


def name_top_failures(tx: Transaction, queues: dict[str, Queue]) -> None:
    by_queue = defaultdict(list)
    for parts in _grouped(tx, lambda cause, lane: (cause, tx.lane(lane).queue)):
        by_queue[tx.lane(parts[0].lane).queue].append(parts)
    for name, groups in by_queue.items():
        largest = max(groups, key=_size)
        deadliest = max(groups, key=lambda parts: (sum(part.dead for part in parts), _size(parts)))
        queues[name].top_failure = _described(tx, largest)
        if deadliest is not largest:
            queues[name].top_dead = _described(tx, deadliest)


def _grouped(tx: Transaction, key: Callable[[int, int], Hashable]) -> list[list[_Part]]:
    due = [lane for lane, at in oldest_by_lane(tx, FAILED).items() if at <= tx.now]
    overdue = {(cause, lane): jobs for cause, lane, jobs in (tx.rows(_OVERDUE, due, tx.now) if due else ())}
    groups = defaultdict(list)
    for cause, lane, failed, dead, last_end in tx.rows(_COUNTS):
        if jobs := failed + dead - overdue.get((cause, lane), 0):
            groups[key(cause, lane)].append(_Part(cause, lane, jobs, dead, last_end))
    return list(groups.values())


def _size(parts: list[_Part]) -> tuple[int, float]:
    return sum(part.jobs for part in parts), max(part.last_end for part in parts)


def _described(tx: Transaction, parts: list[_Part]) -> FailureGroup:
    parts.sort(key=lambda part: part.last_end)
    examples = [tx.rows(_EXAMPLE, part.cause, part.lane)[0] for part in parts]
    jobs, last_end = _size(parts)
    _, error, payload = examples[-1]
    params = tx.lane(parts[-1].lane).params
    return FailureGroup(
        cause=str(parts[0].cause),
        task=tx.lane(parts[0].lane).task,
        error=MaskedCall(*call_in(payload), params).mask(error),
        queues=sorted({tx.lane(part.lane).queue for part in parts}),
        count=jobs,
        dead=sum(part.dead for part in parts),
        first_seen_s=tx.age(min(first for first, _, _ in examples)),
        last_seen_s=tx.age(last_end),
    )
