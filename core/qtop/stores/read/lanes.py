"""What each lane holds, at a cost that follows the number of lanes and not of jobs."""

from msgspec import Struct

from qtop.stores.counters import TOTALS, CounterRow
from qtop.stores.database import Transaction, columns
from qtop.stores.records import JobOptions
from qtop.stores.states import FAILED, PENDING, RUNS_WITH_KEY, TIMED

# A pending job may start unless an equal one is running.
STARTABLE_IN_LANE = f"""SELECT id FROM jobs AS waiting INDEXED BY jobs_in_order
    WHERE state = {PENDING} AND lane = {{lane}} AND (dedupe_key IS NULL OR NOT EXISTS (
        SELECT 1 FROM jobs INDEXED BY jobs_running_by_key
        WHERE dedupe_key = waiting.dedupe_key AND {RUNS_WITH_KEY}))"""

# One row a lane, so a paused queue or a held lock costs the same however many jobs wait behind it.
# CROSS JOIN makes SQLite keep the tables in this order. `lock IS NOT NULL` selects the partial index.
_HEADS = f"""SELECT head.state_at, head.lane, head.runs_alone FROM occupied
    CROSS JOIN lanes CROSS JOIN jobs AS head
    WHERE lanes.id = occupied.lane
      AND head.id = ({STARTABLE_IN_LANE.format(lane="occupied.lane")} ORDER BY state_at, id LIMIT 1)
      AND NOT EXISTS (SELECT 1 FROM pauses WHERE queue = lanes.queue)
      AND NOT EXISTS (
        SELECT 1 FROM jobs INDEXED BY jobs_locks WHERE lock = lanes.lock AND lock IS NOT NULL)"""

_COUNTS = f"""SELECT {columns(CounterRow, **TOTALS)} FROM current_counters
    WHERE bucket = 0 AND cause = 0 GROUP BY bucket, cause, lane"""


class Head(Struct, gc=False):
    """The first job of a lane that could start now."""

    due_at: float
    lane: int
    runs_alone: bool
    options: JobOptions

    def place(self) -> tuple[int, float, int]:
        """In the order of claims: the highest priority first, then whatever has been due longest."""
        return -self.options.priority, self.due_at, self.lane


class Pause(Struct):
    queue: str
    actor: str
    at: float


def with_occupied(state: int, lanes: list[int] | None) -> str:
    """Opens a query with the table `occupied`: the lanes that may have a job in this state.

    Without `lanes` it hops from each such lane to the next, at one index probe each, and ends with a NULL.
    A caller that knows them also passes them as `:lanes`, since on PostgreSQL probes step over dead entries.
    """
    if lanes is not None:
        return "WITH occupied (lane) AS (SELECT id FROM lanes WHERE id = ANY(:lanes))"
    first = f"SELECT min(lane) FROM jobs INDEXED BY jobs_in_order WHERE state = {state}"
    following = f"SELECT ({first} AND lane > occupied.lane) FROM occupied WHERE lane IS NOT NULL"
    return f"WITH RECURSIVE occupied (lane) AS ({first} UNION ALL {following})"


def oldest_by_lane(tx: Transaction, state: int, lanes: list[int] | None = None) -> dict[int, float]:
    """For each lane with a job in this state, the earliest `state_at`."""
    return _extreme_by_lane(tx, "min", state, lanes)


def newest_by_lane(tx: Transaction, state: int, lanes: list[int]) -> dict[int, float]:
    return _extreme_by_lane(tx, "max", state, lanes)


def oldest_of_all(tx: Transaction, state: int) -> float | None:
    (at,) = tx.values(f"SELECT min(at) FROM ({_extremes('min', state, None)}) AS by_lane")
    return None if at is None else float(at)


def _extreme_by_lane(tx: Transaction, function: str, state: int, lanes: list[int] | None) -> dict[int, float]:
    rows = [] if lanes == [] else tx.rows(_extremes(function, state, lanes), lanes=lanes)
    return {lane: at for lane, at in rows if at is not None}


def _extremes(function: str, state: int, lanes: list[int] | None) -> str:
    return f"""{with_occupied(state, lanes)} SELECT lane, (
            SELECT {function}(state_at) FROM jobs INDEXED BY jobs_in_order
            WHERE state = {state} AND lane = occupied.lane) AS at
        FROM occupied WHERE lane IS NOT NULL"""


def startable_heads(tx: Transaction, lanes: list[int] | None = None) -> list[Head]:
    rows = tx.rows(f"{with_occupied(PENDING, lanes)} {_HEADS}", lanes=lanes)
    heads = [Head(due_at, lane, runs_alone, tx.options(lane)) for due_at, lane, runs_alone in rows]
    return sorted(heads, key=Head.place)


def pauses(tx: Transaction) -> dict[str, Pause]:
    return {pause.queue: pause for pause in tx.fetch(Pause, f"SELECT {columns(Pause)} FROM pauses")}


def lane_counts(tx: Transaction) -> dict[int, CounterRow]:
    """By public state, so a job that is due counts as pending even before it is promoted."""
    counts = {row.lane: row for row in tx.fetch(CounterRow, _COUNTS)}
    if any(row.scheduled or row.failed for row in counts.values()):
        for state in TIMED:
            _count_due_as_pending(tx, state, counts)
    return counts


def _count_due_as_pending(tx: Transaction, state: int, counts: dict[int, CounterRow]) -> None:
    lanes = [lane for lane, oldest in oldest_by_lane(tx, state).items() if oldest <= tx.now]
    sql = """SELECT lane, count(*) FROM jobs INDEXED BY jobs_in_order
        WHERE state = :state AND lane = ANY(:lanes) AND state_at <= :now GROUP BY lane"""
    for lane, due in tx.rows(sql, state=state, lanes=lanes, now=tx.now) if lanes else ():
        row = counts.setdefault(lane, CounterRow(lane=lane))
        row.pending += due
        if state == FAILED:
            row.failed = max(0, row.failed - due)
        else:
            row.scheduled = max(0, row.scheduled - due)
