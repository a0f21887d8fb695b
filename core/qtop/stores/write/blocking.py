"""Locks that are named by a job's arguments.

A claim that meets a job whose lock is taken sets it aside as blocked, so that no later claim steps over it.
When the lock is freed, the first such job of each lane is pending again, in its old place.
"""

from qtop.stores.database import Operations, Transaction, reads, writes
from qtop.stores.read.lanes import oldest_by_lane
from qtop.stores.states import BLOCKED, IS_BLOCKED, PENDING

IS_TAKEN = "EXISTS (SELECT 1 FROM jobs INDEXED BY jobs_locks WHERE lock = {key} AND lock IS NOT NULL)"
_BLOCKED = f"FROM jobs INDEXED BY jobs_blocked WHERE {IS_BLOCKED}"
_UNBLOCK = f"""UPDATE jobs SET state = {PENDING} WHERE state + 0 = {BLOCKED} AND id = ANY(ARRAY(
    SELECT (SELECT id {_BLOCKED} AND lock_key = freed.lock_key AND lane = :lane ORDER BY state_at, id LIMIT 1)
    FROM jobs AS freed WHERE freed.id = ANY(:ids)))"""
# It hops from key to key, at one index probe each.
_ONE_OF_EACH_FREE_KEY = f"""WITH RECURSIVE wanted (name) AS (
        SELECT min(lock_key) {_BLOCKED}
        UNION ALL SELECT (SELECT min(lock_key) {_BLOCKED} AND lock_key > wanted.name) FROM wanted
        WHERE name IS NOT NULL)
    SELECT (SELECT id {_BLOCKED} AND lock_key = wanted.name LIMIT 1) FROM wanted
    WHERE name IS NOT NULL AND NOT {IS_TAKEN.format(key="wanted.name")}"""


def block(tx: Transaction, jobs: list[int]) -> None:
    if jobs:
        tx.run(f"UPDATE jobs SET state = {BLOCKED} WHERE id = ANY(:ids)", ids=jobs)


def unblock_next(tx: Transaction, jobs: list[int]) -> None:
    """For the lock of each of these jobs, which nobody now has."""
    for lane in oldest_by_lane(tx, BLOCKED) if jobs else ():
        tx.wakes_workers |= bool(tx.run(_UNBLOCK, lane=lane, ids=jobs))


class Blocking(Operations):
    def unblock_forgotten(self) -> bool:
        """Those whose turn went to a job that was then cancelled, or was missed in a race. True if any."""
        if jobs := self._forgotten():
            self._unblock(jobs)
        return bool(jobs)

    @reads
    def _forgotten(self, tx: Transaction) -> list[int]:
        return tx.values(_ONE_OF_EACH_FREE_KEY)

    @writes(durable=False)
    def _unblock(self, tx: Transaction, jobs: list[int]) -> None:
        unblock_next(tx, jobs)
