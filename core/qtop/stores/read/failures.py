"""Failure groups, from the counters. A job is in one from its failure until it succeeds or is cancelled."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from msgspec import Struct

from qtop.masking import MaskedCall
from qtop.model import FailureGroup, Queue
from qtop.stores.counters import TOTALS
from qtop.stores.database import Transaction, columns
from qtop.stores.records import Call

MOST_GROUPS = 1000


class _Share(Struct):
    """The part of a group that is in one lane."""

    cause: int
    lane: int
    jobs: int
    dead: int
    last_end_at: float


class _Example(Struct):
    first_failed_at: float
    error: str
    payload: str


_JOBS = "(scheduled + pending + processing + failed + dead)"
_SHARES = f"""SELECT {columns(_Share, jobs=f"CAST(sum{_JOBS} AS bigint)", **TOTALS)} FROM counters
    WHERE bucket = 0 AND cause > 0 GROUP BY cause, lane HAVING sum{_JOBS} > 0"""
# `cause IS NOT NULL` selects the partial index.
_OF_SHARE = "FROM jobs INDEXED BY jobs_by_cause WHERE cause = :cause AND cause IS NOT NULL AND lane = :lane"
_EXAMPLE = f"""SELECT {columns(_Example, first_failed_at=f"(SELECT min(failing_since) {_OF_SHARE})")}
    {_OF_SHARE} ORDER BY failing_since DESC LIMIT 1"""


def failure_groups(tx: Transaction) -> list[FailureGroup]:
    largest = sorted(_grouped(tx, lambda share: share.cause), key=_size, reverse=True)[:MOST_GROUPS]
    return [group for shares in largest if (group := _described(tx, shares))]


def add_top_failures(tx: Transaction, queues: dict[str, Queue]) -> None:
    by_queue = defaultdict(list)
    for shares in _grouped(tx, lambda share: (share.cause, tx.options(share.lane).queue)):
        by_queue[tx.options(shares[0].lane).queue].append(shares)
    for name, groups in by_queue.items():
        largest = max(groups, key=_size)
        most_dead = max(groups, key=lambda shares: (sum(share.dead for share in shares), _size(shares)))
        queue = queues[name]
        queue.top_failure = _described(tx, largest)
        if most_dead is not largest:
            queue.top_dead = _described(tx, most_dead)


def _grouped(tx: Transaction, key: Callable[[_Share], Hashable]) -> list[list[_Share]]:
    groups = defaultdict(list)
    for share in tx.fetch(_Share, _SHARES):
        groups[key(share)].append(share)
    return list(groups.values())


def _size(shares: list[_Share]) -> tuple[int, float]:
    """A sort key: the latest wins among groups of one size."""
    return sum(share.jobs for share in shares), max(share.last_end_at for share in shares)


def _described(tx: Transaction, shares: list[_Share]) -> FailureGroup | None:
    """None if its jobs were deleted by hand, and the counters are still to be corrected."""
    examples = {
        share.lane: example
        for share in sorted(shares, key=lambda share: share.last_end_at)
        for example in tx.fetch(_Example, _EXAMPLE, cause=share.cause, lane=share.lane)
    }
    if not examples:
        return None
    lane, latest = next(reversed(examples.items()))
    options, call = tx.options(lane), Call.of(latest.payload)
    return FailureGroup(
        cause=str(shares[0].cause),
        task=options.task,
        error=MaskedCall(call.args, call.kwargs, options.params).mask(latest.error),
        queues=sorted({tx.options(lane).queue for lane in examples}),
        count=sum(share.jobs for share in shares),
        dead=sum(share.dead for share in shares),
        first_seen_s=tx.age(min(example.first_failed_at for example in examples.values())),
        last_seen_s=tx.age(max(share.last_end_at for share in shares)),
    )
