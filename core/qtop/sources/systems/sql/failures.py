"""Groups failed jobs: in SQL by their error's text, and then those groups by cause."""

from collections.abc import Iterator
from heapq import nlargest
from types import SimpleNamespace
from typing import Any

from qtop.errors import TooLarge
from qtop.model import FailureGroup, Job, Queue
from qtop.sources.support import parsing
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.grouping import Alike, group_alike
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.retries import SAMPLED_SCHEDULED, Retries, add_retry_evidence
from qtop.sources.systems.sql.cache import Cache
from qtop.sources.systems.sql.counts import QueueCounts
from qtop.sources.systems.sql.database import Database, QueryTimedOut
from qtop.sources.systems.sql.jobs import Selection, bare_job, selections, shortened, stored_id
from qtop.sources.systems.sql.layout import Layout

_MOST_GROUPS = 50_000
_SAMPLED_QUEUES = 5
# The examples of the largest groups come with their counts. The rest are read a few at a time, and not kept.
_KEPT_EXAMPLE_CHARACTERS = 2**23
_EXAMPLES_AT_ONCE = 200
_SEPARATOR = "\x1f"  # JSON escapes it, so no payload holds one.


class Failures:
    def __init__(self, database: Database, cache: Cache) -> None:
        self._database, self._cache = database, cache
        self._top = TopFailures()

    def groups(self, layout: Layout) -> list[FailureGroup]:
        now = self._database.clock()
        failing = [each for each in selections(self._database, layout) if each.state in ("dead", "failed")]
        try:
            return group_alike(alike for each in failing for alike in self._alike(layout, each, now))
        except QueryTimedOut:
            raise _too_many() from None

    def add_evidence(
        self, layout: Layout, queues: list[Queue], by_queue: dict[str, QueueCounts], now: float
    ) -> None:
        """The commonest recent cause in the queues with most dead jobs, and those with most retries."""
        dead = [each for each in selections(self._database, layout) if each.state == "dead"]
        retries = [
            Selection("failed", rows, f"({rows.where}) AND {rows.is_retry}")
            for rows in layout.rows
            if rows.stage == "waiting" and rows.is_retry != "false"
        ]

        def dead_range(queue: Queue) -> JobRange:
            def read(start: int, count: int) -> list[Job]:
                return self._newest(layout, dead, queue.name, start + count, now)[start:]

            return JobRange("dead", queue.name, queue.dead or 0, read)

        self._top.fill_in(queues, dead_range)
        retrying = (queue for queue in queues if by_queue[queue.name].retries)
        for queue in nlargest(_SAMPLED_QUEUES, retrying, key=lambda queue: by_queue[queue.name].retries):
            jobs = self._newest(layout, retries, queue.name, SAMPLED_SCHEDULED, now)
            # The queue's activity already tells whether anything succeeds.
            add_retry_evidence(queue, Retries(jobs, keeps_successes=False, last_success_s=None))

    def _newest(self, layout: Layout, parts: list[Selection], queue: str, most: int, now: float) -> list[Job]:
        """Each one's age is the time since it failed."""
        database, jobs = self._database, []
        for each in parts:
            rows, text = each.rows, database.text
            order = rows.order or each.failed_at
            query = f"""SELECT {text(rows.task)} AS task, {text(rows.queue)} AS queue,
                    {text(shortened(rows.payload))} AS payload, {text(shortened(rows.error))} AS error,
                    {database.epoch(each.failed_at)} AS failed_at
                FROM {rows.table} WHERE ({each.where}) AND {rows.queue} = {database.literal(queue)}
                ORDER BY {order} DESC LIMIT {most}"""
            for row in self._cache.read((each, queue, most), query, now, optional=True).rows or ():
                jobs.append(job := bare_job(layout, row, each.state))
                job.age_s = parsing.since(parsing.moment(row.failed_at), now)
        return sorted(jobs, key=lambda job: job.age_s or 0)[:most]

    def _alike(self, layout: Layout, selection: Selection, now: float) -> Iterator[Alike]:
        database, rows, text = self._database, selection.rows, self._database.text
        error, payload = (f"coalesce({shortened(each)}, '')" for each in (rows.error, rows.payload))
        # An example's error and payload stay together, because the one is masked by the other.
        example = f"{error} || '{_SEPARATOR}' || {payload}"
        query = f"""SELECT {text("task")} AS task, {text("queue")} AS queue, jobs, earliest, latest, id,
                CASE WHEN sum(length(example)) OVER (ORDER BY jobs DESC ROWS UNBOUNDED PRECEDING)
                    <= {_KEPT_EXAMPLE_CHARACTERS} THEN {text("example")} END AS example
            FROM (SELECT task, queue, count(*) AS jobs, max(example) AS example, max(id) AS id,
                    min(failed_at) AS earliest, max(failed_at) AS latest
                FROM (SELECT {rows.task} AS task, {rows.queue} AS queue, {error} AS error,
                        {example} AS example, {text(rows.id)} AS id,
                        {database.epoch(selection.failed_at)} AS failed_at
                    FROM {rows.table} WHERE {selection.where}) AS failures
                GROUP BY failures.task, failures.queue, {database.without_ids("error")}
                LIMIT {_MOST_GROUPS + 1}) AS alike
            ORDER BY latest DESC NULLS LAST"""
        found = self._cache.read(selection, query, now).rows or []
        if len(found) > _MOST_GROUPS:
            raise _too_many()
        for start in range(0, len(found), _EXAMPLES_AT_ONCE):
            groups = found[start : start + _EXAMPLES_AT_ONCE]
            read = self._examples(layout, selection, example, [row for row in groups if row.example is None])
            for row in groups:
                if both := row.example or read.get((row.queue, row.id)):  # Or it has just been retried.
                    error, _, payload = both.rpartition(_SEPARATOR)
                    job = SimpleNamespace(task=row.task, queue=row.queue, error=error, payload=payload)
                    ages_s = (parsing.since(parsing.moment(at), now) for at in (row.earliest, row.latest))
                    yield Alike(bare_job(layout, job, selection.state), row.jobs, *ages_s)

    def _examples(
        self, layout: Layout, selection: Selection, example: str, groups: list[Any]
    ) -> dict[tuple[str, str], str]:
        """By queue and id."""
        if not (ids := [stored for row in groups if (stored := stored_id(layout, row.id or ""))]):
            return {}
        rows, text = selection.rows, self._database.text
        found = self._database.select(
            f"""SELECT {text(rows.queue)} AS queue, {text(rows.id)} AS id, {text(example)} AS example
            FROM {rows.table} WHERE ({rows.where}) AND {rows.id} IN ({", ".join(ids)})"""
        )
        return {(row.queue, row.id): row.example for row in found}


def _too_many() -> TooLarge:
    return TooLarge("There are too many failed jobs to group. List them by queue.")
