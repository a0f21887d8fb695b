"""Hands jobs to workers and takes their results."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Literal

from qtop.stores.claims import claim, open_heads, pauses, serves
from qtop.stores.database import Operations, Transaction, reads, writes
from qtop.stores.moves import locked_older, oldest_by_lane, requeue
from qtop.stores.phases import PENDING, PROCESSING, RESERVED, STOPPING, TIMED
from qtop.stores.records import Claim, Held, Report, Silent, Want
from qtop.stores.results import record

_PROMOTED_PER_STEP = 2000
_HELD_PHASES: dict[int, Literal["reserved", "processing", "stopping"]] = {
    RESERVED: "reserved",
    PROCESSING: "processing",
    STOPPING: "stopping",
}


class Dispatch(Operations):
    @writes(durable=False)
    def exchange(
        self, tx: Transaction, reports: Sequence[Report], wants: Sequence[Want], busy: Container[str] = ()
    ) -> dict[str, Claim]:
        """Record results, then claim for idle workers, in one transaction. Returns claims by worker.

        `busy` names the workers that have a job still, whatever they report.
        """
        counts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
        for report in reports:
            succeeded, errored = record(tx, report)
            count = counts[report.worker]
            count[:] = count[0] + succeeded, count[1] + errored, int(report.worker in busy)
        claims: dict[str, Claim] = {}
        heads = None
        for want in wants:
            heads = open_heads(tx) if heads is None else heads
            if claimed := claim(tx, heads, want, may_wait=not reports and not claims):
                claims[want.worker], heads = claimed, None
                counts[want.worker][2] = 1
        sql = "UPDATE workers SET processed = processed + $1, failed = failed + $2, active = $3 WHERE id = $4"
        tx.run_each(sql, [(*count, worker) for worker, count in sorted(counts.items())])
        return claims

    def promote_due(self) -> float | None:
        """Make due jobs pending. Returns the seconds until it is worth calling again; 0 if it moved any."""
        now, timers = self._timers()
        soonest = min((at for lanes in timers.values() for at in lanes.values()), default=None)
        if soonest is None or soonest > now:
            return soonest and soonest - now
        self._promote(
            {phase: [lane for lane in lanes if lanes[lane] <= now] for phase, lanes in timers.items()}
        )
        return 0

    @reads
    def _timers(self, tx: Transaction) -> tuple[float, dict[int, dict[int, float]]]:
        return tx.now, {phase: oldest_by_lane(tx, phase) for phase in TIMED}

    @writes(durable=False)
    def _promote(self, tx: Transaction, due: dict[int, list[int]]) -> None:
        for phase, lanes in due.items():
            if lanes:
                requeue(tx, locked_older(tx, phase, lanes, tx.now, _PROMOTED_PER_STEP))

    @reads
    def held_by(self, tx: Transaction, workers: list[str]) -> list[Held]:
        sql = f"""SELECT id, worker, token, attempts, lane, state FROM jobs INDEXED BY jobs_in_order
            WHERE state BETWEEN {RESERVED} AND {STOPPING} AND worker = ANY($1)"""
        rows = tx.rows(sql, workers)
        return [Held(row[0], row[1], row[2], row[3], tx.lane(row[4]), _HELD_PHASES[row[5]]) for row in rows]

    @writes(durable=False)
    def reclaim(self, tx: Transaction, worker: Silent, reports: Sequence[Report]) -> bool:
        """Take back a silent worker's jobs, unless it has beaten since it was found silent."""
        sql = "UPDATE workers SET active = 0 WHERE id = $1 AND tick = $2"
        if not tx.run(sql, worker.id, worker.last_beat):
            return False
        for report in reports:
            record(tx, report)
        return True

    @reads
    def has_work(self, tx: Transaction, want: Want) -> bool:
        """Whether anything it could run is due, though locked. With `due_by`, runs by others count too."""
        paused = pauses(tx)
        due_by = tx.now if want.due_by is None else want.due_by
        due = [
            lane
            for phase in (PENDING, RESERVED, *TIMED)
            for lane, at in oldest_by_lane(tx, phase).items()
            if at <= due_by or (want.due_by is None and phase == PENDING)
        ]
        if want.due_by is not None:
            sql = f"""SELECT lane FROM jobs INDEXED BY jobs_in_order
                WHERE state = {PROCESSING} AND due <= $1 AND at >= $1"""
            due += (lane for (lane,) in tx.rows(sql, due_by))
        return any(serves(want, options) and options.queue not in paused for options in map(tx.lane, due))

    @reads
    def now(self, tx: Transaction) -> float:
        return tx.now
