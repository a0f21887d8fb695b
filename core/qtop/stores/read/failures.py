"""Failure groups, from the counters. A job is in one from its failure until it succeeds or is cancelled."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from qtop.masking import MaskedCall
from qtop.model import RECENT_S, FailureGroup, Queue
from qtop.stores.counters import TOTALS, CounterRow
from qtop.stores.database import Transaction, columns
from qtop.stores.records import Call
from qtop.stores.states import DEAD, IN_GROUP

MOST_GROUPS = 1000
_MOST_COUNTED = 50
_MOST_SHARES_COUNTED = 10


class _Share(Struct):
    """The part of a group that is in one lane."""

    cause: int
    lane: int
    jobs: int
    dead: int
    last_end_at: float

    @property
    def retried(self) -> int:
        return self.jobs - self.dead


class _Example(Struct):
    first_failed_at: float
    error: str
    payload: str


_JOBS = "(scheduled + pending + processing + failed + dead)"
_SHARES = f"""SELECT {columns(_Share, jobs=f"CAST(sum{_JOBS} AS bigint)", **TOTALS)} FROM counters
    WHERE bucket = 0 AND cause > 0 GROUP BY cause, lane HAVING sum{_JOBS} > 0"""
_OF_SHARE = f"FROM jobs INDEXED BY jobs_by_cause WHERE cause = :cause AND lane = :lane AND {IN_GROUP}"
# Not min(), for which PostgreSQL reads the whole group if its statistics say that it is small.
_FIRST = f"(SELECT failing_since {_OF_SHARE} AND failing_since IS NOT NULL ORDER BY failing_since LIMIT 1)"
_EXAMPLE = f"""SELECT {columns(_Example, first_failed_at=f"{_FIRST} AS first_failed_at")}
    {_OF_SHARE} ORDER BY failing_since DESC LIMIT 1"""
_FAILED_SINCE = f"SELECT state {_OF_SHARE} AND failing_since > :since LIMIT {_MOST_COUNTED}"
_QUEUE_AND_TASK = attrgetter("queue", "task")


def failure_groups(tx: Transaction) -> list[FailureGroup]:
    groups = _grouped(tx.fetch(_Share, _SHARES), lambda share: share.cause)
    largest = sorted(groups, key=_size, reverse=True)[:MOST_GROUPS]
    return [group for shares in largest if (group := _described(tx, shares))]


def add_top_failures(tx: Transaction, queues: dict[str, Queue], lanes: dict[int, CounterRow]) -> None:
    all_shares, by_queue = tx.fetch(_Share, _SHARES), defaultdict(list)
    _add_failing_tasks(tx, queues, lanes, all_shares)
    for shares in _grouped(all_shares, lambda share: (share.cause, tx.options(share.lane).queue)):
        by_queue[tx.options(shares[0].lane).queue].append(shares)
    for name, groups in by_queue.items():
        top = max(groups, key=lambda shares: (tx.age(_size(shares)[1]) <= RECENT_S, _size(shares)))
        most_dead = max(groups, key=lambda shares: (sum(share.dead for share in shares), _size(shares)))
        queue = queues[name]
        queue.top_failure = _described(tx, top)
        if most_dead is not top and any(share.dead for share in most_dead):
            queue.top_dead = _described(tx, most_dead)


def _add_failing_tasks(
    tx: Transaction, queues: dict[str, Queue], lanes: dict[int, CounterRow], all_shares: list[_Share]
) -> None:
    """Each by itself, since the successes of a queue's other tasks say nothing about it."""
    if not (retried := [share for share in all_shares if share.retried]):
        return
    succeeded_at: defaultdict[str, float] = defaultdict(float)
    for lane, counts in lanes.items():
        task = tx.options(lane).task
        succeeded_at[task] = max(succeeded_at[task], counts.last_success_at)
    retried = [share for share in retried if share.last_end_at > succeeded_at[tx.options(share.lane).task]]
    retried.sort(key=lambda share: -share.last_end_at)
    by_task = _grouped(retried, lambda share: _QUEUE_AND_TASK(tx.options(share.lane)))
    for shares in sorted(by_task, key=_retried, reverse=True):
        options = tx.options(shares[0].lane)
        queue, since = queues[options.queue], succeeded_at[options.task]
        to_beat = queue.failing_task.count if queue.failing_task else 0
        if tx.age(since) < RECENT_S or _retried(shares) <= to_beat:
            continue
        if (jobs := _retried_since(tx, shares, since)) > to_beat:
            latest = _described(tx, shares[:1])
            queue.failing_task = latest and replace(latest, count=jobs, dead=0)


def _retried(shares: list[_Share]) -> int:
    return sum(share.retried for share in shares)


def _retried_since(tx: Transaction, shares: list[_Share], since: float) -> int:
    """Their jobs that first failed after that, and are not dead. Past a few, all are taken to be so."""
    jobs = 0
    for share in (counted := shares[:_MOST_SHARES_COUNTED]):
        states = tx.values(_FAILED_SINCE, cause=share.cause, lane=share.lane, since=since)
        jobs += share.retried if len(states) == _MOST_COUNTED else len(states) - states.count(DEAD)
    return _retried(shares) if jobs == _retried(counted) else jobs


def _grouped(shares: list[_Share], key: Callable[[_Share], Hashable]) -> list[list[_Share]]:
    groups = defaultdict(list)
    for share in shares:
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
