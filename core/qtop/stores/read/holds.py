"""What holds back a lane's pending jobs, besides a lack of workers."""

from collections import Counter
from collections.abc import Collection

from qtop.stores.counters import CounterRow
from qtop.stores.database import Transaction
from qtop.stores.read.capacity import Capacity
from qtop.stores.records import JobOptions
from qtop.stores.states import BLOCKED, PENDING, RUNS_WITH_KEY, WAITS_WITH_KEY

# For each running job with a dedupe key, the lane of the equal job that waits for it, if any.
_BEHIND_EQUAL_JOBS = f"""SELECT (
        SELECT lane FROM jobs INDEXED BY jobs_waiting_by_key
        WHERE dedupe_key = running.dedupe_key AND {WAITS_WITH_KEY} AND state + 0 = {PENDING}
    ) FROM jobs AS running INDEXED BY jobs_running_by_key WHERE {RUNS_WITH_KEY}"""
_LOCK_HOLDERS = "SELECT lock, id FROM jobs INDEXED BY jobs_locks WHERE lock IS NOT NULL"
_MOST_COUNTED = 100_000
_BLOCKED_IN_LANE = f"""FROM jobs INDEXED BY jobs_in_order WHERE state = {BLOCKED} AND lane = :lane"""
_COUNT_BLOCKED = f"SELECT count(*) FROM (SELECT 1 {_BLOCKED_IN_LANE} LIMIT {_MOST_COUNTED}) AS blocked"
_FIRST_BLOCKED = f"SELECT lock_key {_BLOCKED_IN_LANE} ORDER BY state_at LIMIT 1"
_JUST_ALLOWED_S = 1


class Holds:
    def __init__(self, tx: Transaction, waiting: Collection[JobOptions], capacity: Capacity) -> None:
        self._tx, self._capacity = tx, capacity
        exclusive = any(options.is_exclusive for options in waiting)
        self._behind_equal_jobs = Counter(tx.values(_BEHIND_EQUAL_JOBS) if exclusive else ())
        self._lock_holders = dict(tx.rows(_LOCK_HOLDERS) if exclusive else ())
        has_rates = any(options.rate for options in waiting)
        self._next_at = dict(tx.rows("SELECT task, next_at FROM rates") if has_rates else ())

    def of(self, lane: int, counts: CounterRow, *, has_startable: bool) -> tuple[int, str | None]:
        """How many are held, and by what."""
        tx, options = self._tx, self._tx.options(lane)
        if holder := self._lock_holders.get(options.lane_lock):
            return counts.pending, f"the lock '{options.lock}', which job {holder} has"
        if options.rate and self._is_at_its_rate(options):
            return counts.pending, f"the rate of {options.task}, {options.rate}"
        if options.most_at_once and counts.processing >= options.most_at_once:
            return (
                counts.pending,
                f"a limit of {options.most_at_once:,} at once, to find which one kills its worker",
            )
        behind = self._behind_equal_jobs[lane]
        for key in tx.values(_FIRST_BLOCKED, lane=lane) if options.lock_by_argument else ():
            blocked = tx.values(_COUNT_BLOCKED, lane=lane)[0] + behind if has_startable else counts.pending
            # Not the key itself, which is made of arguments.
            whose = f", which job {holder} has" if (holder := self._lock_holders.get(key)) else ""
            return min(blocked, counts.pending), f"the lock '{options.lock}'{whose}"
        return behind, "an equal job that is still running" if behind else None

    def _is_at_its_rate(self, options: JobOptions) -> bool:
        wait_s = self._next_at.get(options.task, 0) - self._tx.now
        return bool(
            wait_s > 0 or (wait_s > -_JUST_ALLOWED_S and self._capacity.idle(options.queue, [options]))
        )
