"""Deletes what has outlived its use, in steps short enough that workers never notice."""

from typing import Literal

from qtop.stores.counters import BUCKET_S
from qtop.stores.database import Operations, Transaction, writes
from qtop.stores.read.lanes import oldest_by_lane
from qtop.stores.states import ENDED_AS, MERGED
from qtop.stores.write.transitions import LockedJob, delete, lock_oldest

_STEP = 2000
_BUCKETS_KEPT = 120 // BUCKET_S
_IS_EMPTY = "scheduled = 0 AND pending = 0 AND processing = 0 AND failed = 0 AND dead = 0"


class Retention(Operations):
    @writes(durable=False)
    def purge(self, tx: Transaction, state: Literal["processed", "cancelled", "dead"], keep_s: float) -> bool:
        """One step. True if there may be more."""
        stored, before = ENDED_AS[state], tx.now - keep_s
        lanes = [lane for lane, at in oldest_by_lane(tx, stored).items() if at <= before]
        jobs: list[LockedJob] = []
        while lanes and len(jobs) < _STEP:
            jobs += lock_oldest(tx, stored, lanes.pop(), before, _STEP - len(jobs))
        delete(tx, jobs)
        return len(jobs) == _STEP

    @writes(durable=False)
    def purge_records(self, tx: Transaction, keep_events_s: float) -> bool:
        """One step over old events, spent counters and pointers to jobs that are gone."""
        bucket = int(tx.now / BUCKET_S)
        tx.run("DELETE FROM counters WHERE bucket > 0 AND bucket < :first", first=bucket - _BUCKETS_KEPT)
        # After a clock step.
        tx.run("DELETE FROM counters WHERE bucket > :last", last=bucket + _BUCKETS_KEPT)
        tx.run(f"DELETE FROM counters WHERE bucket = 0 AND cause > 0 AND shard = 0 AND {_IS_EMPTY}")
        sql = "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE at < :before LIMIT :limit)"
        events = tx.run(sql, before=tx.now - keep_events_s, limit=_STEP)
        sql = f"""DELETE FROM jobs WHERE id IN (SELECT id FROM jobs AS pointer INDEXED BY jobs_in_order
            WHERE state = {MERGED} AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = pointer.merged_into)
            LIMIT :limit)"""
        return _STEP in (events, tx.run(sql, limit=_STEP))

    @writes(durable=False)
    def take_vacuum_turn(self, tx: Transaction, every_s: float) -> bool:
        """True for one supervisor in each period."""
        sql = """UPDATE meta SET vacuumed_at = :now
            WHERE vacuumed_at <= :now - :every_s OR vacuumed_at > :now + :every_s"""
        return bool(tx.run(sql, now=tx.now, every_s=every_s))
