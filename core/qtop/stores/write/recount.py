"""Corrects the counters after someone has changed the jobs by hand."""

from msgspec import Struct

from qtop.model import STATES
from qtop.stores.counters import TOTALS, CounterRow
from qtop.stores.database import Operations, Transaction, columns, reads, writes
from qtop.stores.records import LogEntry
from qtop.stores.states import IN_GROUP, PUBLIC_STATE

_COUNTED = f"""SELECT {columns(CounterRow, **TOTALS)} FROM current_counters
    WHERE bucket = 0 GROUP BY bucket, cause, lane"""
_ACTUAL = f"""SELECT 0, lane, state, count(*) FROM jobs INDEXED BY jobs_in_order GROUP BY state, lane
    UNION ALL SELECT cause, lane, state, count(*) FROM jobs INDEXED BY jobs_by_cause
    WHERE {IN_GROUP} GROUP BY cause, lane, state"""


class _Drift(Struct):
    corrections: list[CounterRow]
    earlier_corrections: int


class Recount(Operations):
    @reads
    def counted_jobs(self, tx: Transaction) -> int:
        """About how many rows `correct` would read."""
        sql = f"SELECT sum({' + '.join(STATES)}) FROM current_counters WHERE bucket = 0"
        return int(tx.values(sql)[0] or 0)

    def correct(self, actor: str) -> bool:
        """True if they were wrong. It counts without a lock, and then adds the differences that it found."""
        drift = self._drift()
        return bool(drift.corrections) and self._apply(drift, actor)

    @reads
    def _drift(self, tx: Transaction) -> _Drift:
        differences = {
            (row.cause, row.lane): CounterRow(
                cause=row.cause, lane=row.lane, **{state: -getattr(row, state) for state in STATES}
            )
            for row in tx.fetch(CounterRow, _COUNTED)
        }
        for cause, lane, stored, jobs in tx.rows(_ACTUAL):
            if state := PUBLIC_STATE.get(stored):
                row = differences.setdefault((cause, lane), CounterRow(cause=cause, lane=lane))
                setattr(row, state, getattr(row, state) + jobs)
        wrong = [row for _, row in sorted(differences.items()) if any(getattr(row, each) for each in STATES)]
        return _Drift(wrong, tx.values("SELECT corrections FROM meta")[0])

    @writes(durable=False)
    def _apply(self, tx: Transaction, drift: _Drift, actor: str) -> bool:
        # Another supervisor may have found the same differences, and they must be added only once.
        sql = "UPDATE meta SET corrections = corrections + 1 WHERE corrections = :earlier"
        if not tx.run(sql, earlier=drift.earlier_corrections):
            return False
        for row in drift.corrections:
            tx.counters.correct(row)
        tx.log(
            LogEntry(actor, "recount", "corrected the counts: jobs had been changed outside qtop", "warning")
        )
        return True
