"""Deletes what has outlived its use, in steps short enough that workers never notice."""

from typing import Literal

from qtop.stores.database import Operations, Transaction, writes
from qtop.stores.moves import locked_older, oldest_by_lane, remove
from qtop.stores.phases import CANCELLED, DEAD, MERGED, PROCESSED
from qtop.stores.tally import SLOT_S

_STEP = 2000
_PHASES = {"processed": PROCESSED, "cancelled": CANCELLED, "dead": DEAD}
_KEEP_SLOTS_S = 120


class Upkeep(Operations):
    @writes(durable=False)
    def purge(self, tx: Transaction, state: Literal["processed", "cancelled", "dead"], keep_s: float) -> bool:
        """One step. True if there may be more."""
        phase, before = _PHASES[state], tx.now - keep_s
        lanes = [lane for lane, at in oldest_by_lane(tx, phase).items() if at <= before]
        jobs = locked_older(tx, phase, lanes, before, _STEP) if lanes else []
        remove(tx, jobs)
        return len(jobs) == _STEP

    @writes(durable=False)
    def purge_records(self, tx: Transaction, keep_events_s: float) -> bool:
        """One step over old events, spent counters and pointers to jobs that are gone."""
        slot = int(tx.now / SLOT_S)
        tx.run("DELETE FROM tallies WHERE slot > 0 AND slot < $1", slot - _KEEP_SLOTS_S // SLOT_S)
        tx.run("DELETE FROM tallies WHERE slot > $1", slot + _KEEP_SLOTS_S // SLOT_S)
        tx.run("DELETE FROM tallies WHERE slot = 0 AND cause > 0 AND shard = 0 AND failed = 0 AND dead = 0")
        sql = "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE at < $1 LIMIT $2)"
        events = tx.run(sql, tx.now - keep_events_s, _STEP)
        sql = f"""DELETE FROM jobs WHERE id IN (SELECT id FROM jobs AS pointer INDEXED BY jobs_in_order
            WHERE state = {MERGED} AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = pointer.heir) LIMIT $1)"""
        return _STEP in (events, tx.run(sql, _STEP))

    @writes(durable=False)
    def take_vacuum_turn(self, tx: Transaction, every_s: float) -> bool:
        """True for one supervisor in each period."""
        sql = "UPDATE meta SET vacuumed = $1 WHERE vacuumed <= $1 - $2 OR vacuumed > $1 + $2"
        return bool(tx.run(sql, tx.now, every_s))
