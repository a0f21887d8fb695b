"""How many jobs each lane holds in each public state, at a cost that does not grow with the jobs."""

from msgspec import Struct

from qtop.stores.database import Transaction
from qtop.stores.moves import oldest_by_lane
from qtop.stores.phases import FAILED, TIMED
from qtop.stores.records import Options
from qtop.stores.tally import TOTALS


class LaneCount(Struct):
    options: Options
    scheduled: int
    pending: int
    processing: int
    processed: int
    failed: int
    dead: int
    cancelled: int
    enqueued: int
    succeeded: int
    errored: int
    last_start: float
    last_end: float
    overdue_since: float | None = None


def lane_counts(tx: Transaction) -> dict[int, LaneCount]:
    rows = tx.rows(f"SELECT lane, {TOTALS} FROM counts WHERE slot = 0 AND cause = 0 GROUP BY lane")
    lanes = {row[0]: LaneCount(tx.lane(row[0]), *row[1:]) for row in rows}
    if any(count.scheduled or count.failed for count in lanes.values()):
        for phase in TIMED:
            _count_overdue_as_pending(tx, phase, lanes)
    return lanes


def _count_overdue_as_pending(tx: Transaction, phase: int, lanes: dict[int, LaneCount]) -> None:
    oldest = {lane: at for lane, at in oldest_by_lane(tx, phase).items() if at <= tx.now}
    sql = """SELECT lane, count(*) FROM jobs INDEXED BY jobs_in_order
        WHERE state = $1 AND lane = ANY($2) AND at <= $3 GROUP BY lane"""
    for lane, overdue in tx.rows(sql, phase, list(oldest), tx.now) if oldest else ():
        count = lanes[lane]
        count.pending += overdue
        count.overdue_since = min(oldest[lane], count.overdue_since or tx.now)
        if phase == FAILED:
            count.failed -= overdue
        else:
            count.scheduled -= overdue
