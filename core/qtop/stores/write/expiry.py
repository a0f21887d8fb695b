"""Cancels jobs that have not started within their task's `expires`."""

from qtop.stores.database import Operations, Transaction, columns, reads, writes
from qtop.stores.read.lanes import oldest_by_lane
from qtop.stores.records import LogEntry
from qtop.stores.states import BLOCKED, CANCELLED, PENDING
from qtop.stores.write.schedules import advance_schedules
from qtop.stores.write.transitions import LockedJob, move
from qtop.text import duration, plural

# Of a pending job. A claim passes over these, so none runs while it waits to be cancelled.
HAS_EXPIRED = "(state_at <= :expired_by AND ended_runs = 0)"
_EXPIRED_IN_LANE = f"""FROM jobs INDEXED BY jobs_in_order
    WHERE state = :state AND lane = :lane AND {HAS_EXPIRED} ORDER BY state_at, id"""
_STEP = 2000


class Expiry(Operations):
    def cancel_expired(self) -> bool:
        """One step. True if it cancelled any."""
        lanes = self._lanes_with_expired_jobs()
        return bool(lanes) and self._cancel(lanes)

    @reads
    def _lanes_with_expired_jobs(self, tx: Transaction) -> list[tuple[int, int]]:
        """Each with the state that they are in."""
        return [
            (lane, state)
            for state in (PENDING, BLOCKED)
            for lane in oldest_by_lane(tx, state)
            if (expires := tx.options(lane).expires)
            and tx.rows(
                f"SELECT 1 {_EXPIRED_IN_LANE} LIMIT 1", lane=lane, state=state, expired_by=tx.now - expires
            )
        ]

    @writes(durable=False)
    def _cancel(self, tx: Transaction, lanes: list[tuple[int, int]]) -> bool:
        sql = f"SELECT {columns(LockedJob)} {_EXPIRED_IN_LANE} LIMIT :limit FOR UPDATE SKIP LOCKED"
        room = _STEP
        for lane, state in lanes:
            options = tx.options(lane)
            expires = options.expires or 0
            if jobs := tx.fetch(
                LockedJob, sql, lane=lane, state=state, expired_by=tx.now - expires, limit=room
            ):
                room -= len(jobs)
                reason = f"not started within {duration(expires)}"
                changes = "due_at = state_at", "state_at = :now", "ended_at = :now", "error = :error"
                move(tx, jobs, CANCELLED, *changes, error=f"Expired: {reason}")
                only = None if jobs[1:] else jobs[0].id
                which = f"job {only}" if only else plural(len(jobs), "job")
                tx.log(LogEntry("qtop", "expire", f"{which} ({options.task}) {reason}", "warning", only))
        advance_schedules(tx, after_expiry=True)
        return room < _STEP
