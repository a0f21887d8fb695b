"""Counts each queue's jobs, one stage at a time so that each query can use its index."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from qtop.model import STATES, Alert, Queue, RunningJob, State, greatest, least
from qtop.sources.support import parsing
from qtop.sources.support.job_times import longest_running, warn_after_s
from qtop.sources.systems.sql.cache import OFTEN, SELDOM, Cache, Result
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.jobs import job_id
from qtop.sources.systems.sql.layout import Layout, Rows
from qtop.text import duration, plural

_MOST_RUNNING = 2000  # Of a queue.
_OVERDUE_S = 60


class QueueCounts(Struct):
    """What the tables hold of one queue."""

    counts: Counter[str]
    running: list[RunningJob | None] = []
    retries: int = 0  # Due or not.
    ready_wait_s: float | None = None
    unmoved: int = 0  # Due, but still to be moved on.
    unmoved_wait_s: float | None = None
    moved_by: str | None = None
    last_start_s: float | None = None
    last_end_s: float | None = None
    newest_dead_s: float | None = None


class Counts:
    def __init__(
        self, database: Database, layout: Layout, cache: Cache, now: float, parts: Iterable[Rows]
    ) -> None:
        self._database, self._layout, self._cache, self._now = database, layout, cache, now
        self.by_queue: dict[str, QueueCounts] = defaultdict(lambda: QueueCounts(Counter()))
        self.timed_out: set[str] = set()
        for rows in parts:
            if rows.stage == "waiting":
                self._count_waiting(rows)
            elif rows.stage == "processing":
                self._count_running(rows)
            else:
                self._count_rest(rows)

    def total(self) -> int | None:
        return None if self.timed_out else sum(own.counts.total() for own in self.by_queue.values())

    def queue(self, name: str) -> Queue:
        own, layout = self.by_queue[name], self._layout
        known = {state for rows in layout.rows for state in states_of(rows)} - self.timed_out
        queue = Queue(
            name,
            other_states={word: count for word, count in own.counts.items() if word not in STATES},
            oldest_wait_s=greatest(own.ready_wait_s, own.unmoved_wait_s),
            last_start_s=own.last_start_s,
            last_end_s=own.last_end_s,
            newest_dead_s=own.newest_dead_s,
            running=longest_running(own.running),
        )
        for state in known:
            setattr(queue, state, own.counts[state])
        if own.unmoved:
            queue.claimable = own.counts["pending"] - own.unmoved
            queue.claimable_wait_s, queue.held_by = own.ready_wait_s, f"the {own.moved_by}"
        return queue

    def alerts(self) -> list[Alert]:
        alerts = [
            Alert(
                "not_consuming",
                "critical",
                name,
                f"{name}: {plural(own.unmoved, 'scheduled job')} overdue by {duration(late_s)}; "
                f"is the {own.moved_by} running?",
                firing_s=late_s,
            )
            for name, own in self.by_queue.items()
            # Behind a backlog of ready jobs, it may only be working through a large batch.
            if (late_s := own.unmoved_wait_s or 0) > _OVERDUE_S >= (own.ready_wait_s or 0)
        ]
        if "dead" in self.timed_out:
            message = "dead jobs could not be counted in time; prune the finished jobs, or index their state"
            alerts.append(Alert("store", "warning", None, message))
        return alerts

    def _grouped(self, rows: Rows, columns: str, times: int = OFTEN) -> Result:
        query = f"""SELECT {self._database.text(rows.queue)} AS queue, count(*) AS jobs, {columns}
            FROM {rows.table} WHERE {rows.where} GROUP BY {rows.queue}"""
        return self._cache.read(rows, query, self._now, times, optional=times == SELDOM)

    def _count_waiting(self, rows: Rows) -> None:
        later, earliest = rows.later(self._database), rows.earliest_due or f"min({rows.due})"
        result = self._grouped(
            rows,
            f"""count(*) FILTER (WHERE {later}) AS later, count(*) FILTER (WHERE {rows.is_retry}) AS retries,
            count(*) FILTER (WHERE {later} AND {rows.is_retry}) AS failed,
            {self._database.epoch(earliest)} AS earliest""",
        )
        for row in result.rows or ():
            own, due = self.by_queue[row.queue or ""], row.jobs - row.later
            own.counts.update(pending=due, failed=row.failed, scheduled=row.later - row.failed)
            own.retries += row.retries
            # As it was when read: a result that is kept must not make a moving queue look stalled.
            wait_s = parsing.since(parsing.moment(row.earliest), result.now) if due else None
            if rows.moved_by:
                own.unmoved, own.unmoved_wait_s, own.moved_by = due, wait_s, rows.moved_by
            else:
                own.ready_wait_s = wait_s

    def _count_running(self, rows: Rows) -> None:
        text = self._database.text
        query = f"""SELECT * FROM (
            SELECT {text(rows.id)} AS id, {text(rows.queue)} AS queue, {text(rows.task)} AS task,
                {text(rows.worker)} AS worker, {self._database.epoch(rows.started)} AS started,
                {rows.timeout_s} AS timeout_s, {rows.is_orphan} AS is_orphan,
                count(*) OVER (PARTITION BY {rows.queue}) AS jobs,
                row_number() OVER (PARTITION BY {rows.queue} ORDER BY {rows.started}) AS place
            FROM {rows.table} WHERE {rows.where}) AS running WHERE place <= {_MOST_RUNNING}"""
        result = self._cache.read(rows, query, self._now)
        for row in result.rows or ():
            own = self.by_queue[row.queue or ""]
            own.counts["processing"] = row.jobs
            if (running_s := parsing.since(parsing.moment(row.started), result.now)) is None:
                own.running.append(None)
                continue
            own.last_start_s = least(own.last_start_s, running_s)
            own.running.append(
                RunningJob(
                    job_id(self._layout, row),
                    row.task or "",
                    running_s,
                    warn_after_s(parsing.number(row.timeout_s)),
                    row.worker,
                    None if row.is_orphan is None else bool(row.is_orphan),
                )
            )

    def _count_rest(self, rows: Rows) -> None:
        is_work = rows.stage in ("processed", "dead")
        latest = self._database.epoch(rows.latest_end or f"max({rows.ended})") if is_work else "NULL"
        result = self._grouped(rows, f"{latest} AS latest", OFTEN if rows.stage == "held" else SELDOM)
        if result.rows is None:
            self.timed_out.add(rows.stage)
        for row in result.rows or ():
            own = self.by_queue[row.queue or ""]
            own.counts[rows.held_as if rows.stage == "held" else rows.stage] += row.jobs
            ended_s = parsing.since(parsing.moment(row.latest), self._now)
            own.last_end_s = least(own.last_end_s, ended_s)
            if rows.stage == "dead":
                own.newest_dead_s = least(own.newest_dead_s, ended_s)


def states_of(rows: Rows) -> tuple[State, ...]:
    if rows.stage == "waiting":
        return ("pending", "scheduled") if rows.is_retry == "false" else ("pending", "scheduled", "failed")
    return () if rows.stage == "held" else (rows.stage,)
