"""What happened in each queue in the last minute, and totals that run on from poll to poll."""

from collections import Counter

from qtop.model import RECENT_S, Activity, Queue, least
from qtop.sources.support import parsing
from qtop.sources.systems.sql.cache import Cache, Result
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.layout import NULL, Layout, Rows

# A row is stamped a little before it is committed, so the totals stop short of the present.
_COMMIT_LAG_S = 1
_LONGEST_GAP_S = 600
_COUNTED = "created", "succeeded", "failed"


class RecentActivity:
    """The systems prune their rows, so a rise in their counts would understate the work done."""

    def __init__(self, database: Database, cache: Cache) -> None:
        self._database, self._cache = database, cache
        self._totals: Counter[tuple[str, str]] = Counter()
        self._counted_to: float | None = None
        self._last: Result | None = None
        self._has_totals = False
        self._seen_to_keep_successes: set[str] = set()

    def read(self, layout: Layout, now: float) -> set[str]:
        """Returns the queues in which something happened."""
        start, end = self._counted_to, now - _COMMIT_LAG_S
        if start is not None and not 0 <= end - start < _LONGEST_GAP_S:
            start = None
        result = self._cache.read("activity", self._query(layout, now, start or end, end), now, optional=True)
        if result is not self._last:
            for row in result.rows or ():
                self._totals.update({(row.queue, name): getattr(row, f"new_{name}") for name in _COUNTED})
            # Totals that moved in rare steps would read as bursts of work between stops.
            self._has_totals = start is not None and not self._cache.is_kept_long(result)
            self._last, self._counted_to = result, None if result.rows is None else end
        return {row.queue or "" for row in result.rows or ()}

    def fill_in(self, layout: Layout, queues: list[Queue]) -> None:
        if self._last is None or self._last.rows is None:
            return
        found, now = {row.queue: row for row in self._last.rows}, self._last.now
        has_successes = any(rows.stage == "processed" for rows in layout.rows)
        for queue in queues:
            row = found.get(queue.name)
            created, succeeded, failed = (getattr(row, name, 0) for name in _COUNTED)
            if succeeded or queue.processed != 0 or not layout.may_delete_successes:
                self._seen_to_keep_successes.add(queue.name)
            keeps_successes = has_successes and queue.name in self._seen_to_keep_successes
            queue.recent = Activity(RECENT_S, failed=failed)
            if keeps_successes:
                queue.recent.enqueued, queue.recent.processed = created, succeeded
            if self._has_totals:
                created, succeeded, queue.failed_total = (self._totals[queue.name, n] for n in _COUNTED)
                if keeps_successes:
                    queue.enqueued_total, queue.processed_total = created, succeeded
            if row:
                started_s, succeeded_s, failed_s = (
                    parsing.since(parsing.moment(at), now)
                    for at in (row.last_started, row.last_succeeded, row.last_failed)
                )
                queue.last_start_s = least(queue.last_start_s, started_s)
                queue.last_end_s = least(queue.last_end_s, succeeded_s, failed_s)

    def _query(self, layout: Layout, now: float, start: float, end: float) -> str:
        database = self._database
        at, since = database.at, database.at(min(now - RECENT_S, start))
        if layout.events:
            events = layout.events(since)
        else:
            stages = (_events(rows, since) for rows in layout.rows if rows.stage not in ("held", "cancelled"))
            events = " UNION ALL ".join(stages)
        columns = [
            *(f"count(*) FILTER (WHERE {name} > {at(now - RECENT_S)}) AS {name}" for name in _COUNTED),
            *(
                f"count(*) FILTER (WHERE {name} > {at(start)} AND {name} <= {at(end)}) AS new_{name}"
                for name in _COUNTED
            ),
            *(f"{database.epoch(f'max({name})')} AS last_{name}" for name in ("started", *_COUNTED[1:])),
        ]
        return f"""SELECT {database.text("queue")} AS queue, {", ".join(columns)}
            FROM ({events}) AS events GROUP BY events.queue"""


def _events(rows: Rows, since: str) -> str:
    """A job that was created lately is still waiting or running, or else it ended lately."""
    never = f"CASE WHEN false THEN {rows.created} END"  # A null of the right type, which a UNION needs.
    succeeded = rows.ended if rows.stage == "processed" else never
    failed = rows.ended if rows.stage == "dead" else never
    if rows.stage == "waiting":
        if rows.failed != NULL:
            failed = f"CASE WHEN {rows.is_retry} THEN {rows.failed} END"
        is_recent = (
            f"{rows.changed} > {since}"
            if rows.changed
            else f"({rows.created} > {since} OR {failed} > {since})"
        )
    else:
        is_recent = "true" if rows.stage == "processing" else f"{rows.ended} > {since}"
    started = never if rows.started == NULL or rows.stage == "waiting" else rows.started
    return f"""SELECT {rows.queue} AS queue, {rows.created} AS created, {started} AS started,
        {succeeded} AS succeeded, {failed} AS failed FROM {rows.table} WHERE ({rows.where}) AND {is_recent}"""
