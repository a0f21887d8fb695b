"""Writes the engine's history. Counts come from the counters, so no crash can lose one."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from qtop.model import JudgedSnapshot
from qtop.stores.counters import BUCKET_S, CounterRow
from qtop.stores.database import Operations, Transaction, columns, reads, writes
from qtop.stores.history import alerts, run_times
from qtop.stores.history.histograms import bucket_of
from qtop.stores.history.periods import (
    HOUR,
    IDLE,
    KEPT_S,
    MINUTE,
    SHORTEST,
    Changes,
    Figures,
    Key,
    add_changes,
    series_of,
    start_of,
)
from qtop.stores.history.samples import counted, gauges_in, record_sample, series_with
from qtop.stores.read.lanes import lane_counts
from qtop.stores.records import JobOptions, Timing

MOST_MINUTE_ROWS = 2_000_000
_TURN_LAPSES_AFTER_S = 12
_BUCKETS_KEPT = 120 // BUCKET_S
_LAST_BUCKET = 2**31 - 1
_STEP = 2000


class Recorder(Operations):
    """While another supervisor is writing history, a method here changes nothing and never waits."""

    @reads
    def is_turn_of(self, tx: Transaction, supervisor: str) -> bool:
        return bool(tx.rows(f"SELECT 1 FROM recorder WHERE {_IS_TURN}", supervisor=supervisor, now=tx.now))

    @writes(durable=False)
    def sample(
        self, tx: Transaction, supervisor: str, snapshot: JudgedSnapshot, *, begins_alerts: bool = True
    ) -> None:
        """A supervisor keeps the turn while it samples, so hosts with other settings cannot disagree."""
        sql = f"SELECT supervisor, sampled_at FROM recorder WHERE {_IS_TURN} FOR UPDATE SKIP LOCKED"
        for holder, sampled_at in tx.rows(sql, supervisor=supervisor, now=tx.now):
            tx.run("UPDATE recorder SET supervisor = :id, sampled_at = :now", id=supervisor, now=tx.now)
            has_backlog = any(queue.pending for queue in snapshot.queues)
            samples = gauges_in(snapshot) | (_pending_by_task(tx) if has_backlog else {})
            record_sample(tx, samples, sampled_at if holder == supervisor else tx.now, counts_are_known=True)
            alerts.track(tx, snapshot, sampled_at, may_begin=begins_alerts)

    @writes(durable=False)
    def add_timings(self, tx: Transaction, timings: Sequence[Timing]) -> bool:
        if not _lock(tx):
            return False
        offset = tx.now - time.monotonic()
        grouped: defaultdict[tuple[JobOptions, int], list[Timing]] = defaultdict(list)
        for timing in timings:
            grouped[timing.options, start_of(timing.ended_at + offset, SHORTEST)].append(timing)
        changes: Changes = defaultdict(Figures)
        for (options, at), own in grouped.items():
            waits: Counter[int] = Counter()
            runs: Counter[int] = Counter()
            for timing in own:
                waits[bucket_of(timing.wait_s)] += timing.attempts
                runs[bucket_of(timing.running_s)] += timing.attempts
            _spread(tx, changes, at, series_with(options), Figures(waits={**waits}, runs={**runs}))
            _spread(tx, changes, at, [IDLE], Figures(0, 0, 0))
        add_changes(tx, changes)
        run_times.add_runs(tx, timings)
        return True

    @writes(durable=False)
    def fold_counters(self, tx: Transaction) -> bool:
        """Moves buckets that snapshots no longer read into the history. True if there may be more."""
        if not _lock(tx):
            return False
        present = int(tx.now / BUCKET_S)
        sql = "SELECT bucket FROM counters WHERE bucket > 0 AND bucket < :kept ORDER BY bucket LIMIT :limit"
        buckets = tx.values(sql, kept=present - _BUCKETS_KEPT, limit=_STEP)
        sql = f"DELETE FROM counters WHERE bucket BETWEEN :first AND :last RETURNING {columns(CounterRow)}"
        rows = tx.fetch(CounterRow, sql, first=1, last=buckets[-1]) if buckets else []
        # These are from before the clock was stepped back.
        rows += tx.fetch(CounterRow, sql, first=present + _BUCKETS_KEPT + 1, last=_LAST_BUCKET)
        changes: Changes = defaultdict(Figures)
        for row in rows:
            if (figures := counted(row)) != Figures():
                _spread(tx, changes, row.bucket * BUCKET_S, series_with(tx.options(row.lane)), figures)
        add_changes(tx, changes)
        return len(buckets) == _STEP

    @writes(durable=False)
    def purge(self, tx: Transaction) -> bool:
        """One step. True if there may be more."""
        if not _lock(tx):
            return False
        alerts.purge_spans(tx)
        (minutes_from,) = tx.values("SELECT minutes_from FROM recorder")
        deleted = 0
        for span_s, kept_s in KEPT_S.items():
            before = int(max(tx.now - kept_s - span_s, minutes_from if span_s == MINUTE else 0))
            sql = """DELETE FROM history WHERE span_s = :span_s AND at <= (SELECT max(at) FROM (
                SELECT at FROM history WHERE span_s = :span_s AND at < :before
                ORDER BY at LIMIT :limit) AS old)"""
            deleted += tx.run(sql, span_s=span_s, before=before, limit=_STEP)
        return deleted >= _STEP

    @writes(durable=False)
    def limit_minutes(self, tx: Transaction) -> None:
        """Decides how far back minutes can be kept. One minute's rows stand for those of its hour."""
        sql = "SELECT at, count(*) FROM history WHERE span_s = :span_s AND at = ANY(:times) GROUP BY at"
        times = [start_of(tx.now, MINUTE) - back for back in range(5 * MINUTE, KEPT_S[MINUTE], HOUR)]
        rows = 0
        for at, in_minute in sorted(tx.rows(sql, span_s=MINUTE, times=times), reverse=True):
            if (rows := rows + 60 * in_minute) > MOST_MINUTE_ROWS:
                if _lock(tx):
                    tx.run("UPDATE recorder SET minutes_from = :at", at=at)
                return


_IS_TURN = f"""(supervisor IS NULL OR supervisor = :supervisor
    OR abs(:now - sampled_at) > {_TURN_LAPSES_AFTER_S})"""


def end_turn(tx: Transaction, supervisor: str) -> None:
    if _lock(tx):
        tx.run("UPDATE recorder SET supervisor = NULL WHERE supervisor = :id", id=supervisor)


def _pending_by_task(tx: Transaction) -> dict[int, Figures]:
    pending: Counter[int] = Counter()
    for lane, counts in lane_counts(tx).items():
        if counts.pending:
            pending[series_of(tx.options(lane).queue, tx.options(lane).task)] += counts.pending
    return {series: Figures(pending=jobs) for series, jobs in pending.items()}


def _spread(tx: Transaction, changes: Changes, at: float, series: list[int], figures: Figures) -> None:
    for span_s, kept_s in KEPT_S.items():
        for each in series if at > tx.now - kept_s else ():
            changes[Key(span_s, start_of(at, span_s), each)].add(figures)


def _lock(tx: Transaction) -> bool:
    return bool(tx.rows("SELECT 1 FROM recorder FOR UPDATE SKIP LOCKED"))
