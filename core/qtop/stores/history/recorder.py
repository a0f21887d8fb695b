"""Writes the engine's history. Counts come from the counters, so no crash can lose one."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from qtop.model import JudgedSnapshot, total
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
    WHOLE,
    Changes,
    Figures,
    Key,
    add_changes,
    series_of,
    set_gauges,
    start_of,
)
from qtop.stores.read.lanes import lane_counts
from qtop.stores.records import JobOptions, Timing

MOST_MINUTE_ROWS = 2_000_000
_TURN_LAPSES_AFTER_S = 12
_BUCKETS_KEPT = 120 // BUCKET_S
_STEP = 2000
LONGEST_GAP_BRIDGED_S = 90


class Recorder(Operations):
    """While another supervisor is writing history, a method here changes nothing and never waits."""

    @reads
    def is_turn_of(self, tx: Transaction, supervisor: str) -> bool:
        return bool(tx.rows(f"SELECT 1 FROM recorder WHERE {_IS_TURN}", supervisor=supervisor, now=tx.now))

    @writes(durable=False)
    def sample(
        self,
        tx: Transaction,
        supervisor: str,
        snapshot: JudgedSnapshot,
        others: Iterable[alerts.Trouble],
        *,
        begins_alerts: bool = True,
    ) -> None:
        """A supervisor keeps the turn while it samples, so hosts with other settings cannot disagree."""
        sql = f"SELECT supervisor, sampled_at FROM recorder WHERE {_IS_TURN} FOR UPDATE SKIP LOCKED"
        for holder, sampled_at in tx.rows(sql, supervisor=supervisor, now=tx.now):
            tx.run("UPDATE recorder SET supervisor = :id, sampled_at = :now", id=supervisor, now=tx.now)
            samples = gauges_in(snapshot) | pending_by_task(tx)
            record_sample(tx, samples, sampled_at if holder == supervisor else tx.now, counts_are_known=True)
            alerts.track(tx, [*alerts.troubles_in(snapshot), *others], may_begin=begins_alerts)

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
        tx.run(
            "DELETE FROM counters WHERE bucket > :last", last=present + _BUCKETS_KEPT
        )  # After a clock step.
        sql = "SELECT bucket FROM counters WHERE bucket > 0 AND bucket < :kept ORDER BY bucket LIMIT :limit"
        if not (buckets := tx.values(sql, kept=present - _BUCKETS_KEPT, limit=_STEP)):
            return False
        sql = f"DELETE FROM counters WHERE bucket BETWEEN 1 AND :last RETURNING {columns(CounterRow)}"
        changes: Changes = defaultdict(Figures)
        for row in tx.fetch(CounterRow, sql, last=buckets[-1]):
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


def series_with(options: JobOptions) -> list[int]:
    return [WHOLE, series_of(options.queue), series_of(options.queue, options.task)]


def counted(row: CounterRow) -> Figures:
    """Zero is left to `IDLE`, since producers count even while nobody records."""
    return Figures(row.enqueued or None, row.succeeded or None, row.failed_attempts or None)


def gauges_in(snapshot: JudgedSnapshot) -> dict[int, Figures]:
    samples = {
        series_of(each.name): Figures(pending=each.pending, workers=each.workers) for each in snapshot.queues
    }
    pending = total([queue.pending for queue in snapshot.queues])
    workers = Counter(queue.workers for queue in snapshot.queues)
    commonest = None if None in workers or not workers else workers.most_common(1)[0][0]
    samples[WHOLE] = Figures(pending=pending, workers=snapshot.summary.active)
    samples[IDLE] = Figures(pending=None if pending is None else 0, workers=commonest)
    return samples


def pending_by_task(tx: Transaction) -> dict[int, Figures]:
    pending: Counter[int] = Counter()
    for lane, counts in lane_counts(tx).items():
        if counts.pending:
            pending[series_of(tx.options(lane).queue, tx.options(lane).task)] += counts.pending
    return {series: Figures(pending=jobs) for series, jobs in pending.items()}


def record_sample(
    tx: Transaction, samples: dict[int, Figures], previous_at: float, *, counts_are_known: bool = False
) -> None:
    """It stands for the periods since the previous one too, unless that was long ago."""
    first = previous_at if 0 <= tx.now - previous_at <= LONGEST_GAP_BRIDGED_S else tx.now
    changes: Changes = defaultdict(Figures)
    for span_s in KEPT_S:
        present = start_of(tx.now, span_s)
        for at in range(min(present, start_of(first, span_s) + span_s), present + 1, span_s):
            set_gauges(tx, span_s, at, samples)
            if counts_are_known:
                changes[Key(span_s, at, IDLE)] = Figures(0, 0, 0)
    add_changes(tx, changes)


def _spread(tx: Transaction, changes: Changes, at: float, series: list[int], figures: Figures) -> None:
    for span_s, kept_s in KEPT_S.items():
        for each in series if at > tx.now - kept_s else ():
            changes[Key(span_s, start_of(at, span_s), each)].add(figures)


def _lock(tx: Transaction) -> bool:
    return bool(tx.rows("SELECT 1 FROM recorder FOR UPDATE SKIP LOCKED"))
