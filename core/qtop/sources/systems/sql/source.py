"""Any system that keeps its jobs in SQL tables, read as its description says."""

import time
from collections.abc import Sequence
from contextlib import suppress

from qtop.actions import ACTIONS
from qtop.errors import NotFound, QtopError, Refused, Unsupported, require_names
from qtop.model import Ability, Capabilities, FailureGroup, Job, JobFilter, JobPage, Snapshot
from qtop.sources.base import Source
from qtop.sources.systems.sql.cache import Cache
from qtop.sources.systems.sql.counts import Counts
from qtop.sources.systems.sql.database import Database, Duplicate, NotGranted, identifier
from qtop.sources.systems.sql.failures import Failures
from qtop.sources.systems.sql.finding import find_one
from qtop.sources.systems.sql.jobs import read_job, stored_key
from qtop.sources.systems.sql.layout import Change, Layout, System
from qtop.sources.systems.sql.listing import is_exact, read_ids, read_page, wanted_selections
from qtop.sources.systems.sql.polling import Poller
from qtop.sources.systems.sql.workers import worker_names
from qtop.targets import Target
from qtop.text import cut

# So that the columns of a newer version are noticed.
_PROBE_EVERY_S = 60


class SqlSource(Source):
    def __init__(self, target: Target, database: Database, system: System, options: dict[str, str]) -> None:
        self.name = system.name
        self._target, self._database, self._system, self._options = target, database, system, options
        self._cache = Cache(database)
        self._failures = Failures(database, self._cache)
        self._poller = Poller(system.kind, database, self._cache, self._failures)
        self._known: Layout | None = None
        self._probe_at = 0.0

    def capabilities(self) -> Capabilities:
        layout = self._layout()
        abilities: set[Ability] = {"jobs", "failures", "workers"} if layout.workers else {"jobs", "failures"}
        return Capabilities(
            frozenset(abilities), {name: each.consequence for name, each in layout.actions.items()}
        )

    def poll(self) -> Snapshot:
        try:
            is_due = time.monotonic() >= self._probe_at
            return self._poller.poll(self._probe() if is_due else self._layout())
        except NotGranted as error:
            schema, role = identifier(self._options.get("schema", "")), identifier(error.role)
            raise Refused(
                f"{error} To watch {self.name}: GRANT USAGE ON SCHEMA {schema} TO {role}; "
                f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role};"
            ) from None
        except QtopError:
            self._probe_at = 0  # A migration may have changed the tables.
            raise

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        page = read_page(self._database, self._layout(), wanted, limit, cursor)
        if not cursor and not page.cursor:
            page.total = len(page.jobs)
        elif is_exact(wanted):
            page.total = self._count(wanted)
        for job in page.jobs:
            job.output = None
        return page

    def job_ids(self, wanted: JobFilter) -> list[str]:
        return read_ids(self._database, self._layout(), wanted)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        if (job := read_job(self._database, self._layout(), job_id)) is None:
            raise NotFound(
                f"No job {cut(job_id, 200)}. {self.name} may have deleted it when it ended, or since."
            )
        job.worker_name = worker_names(self._database, self._layout()).get(job.worker or "")
        return job

    def failures(self) -> list[FailureGroup]:
        return self._failures.groups(self._layout())

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        layout = self._layout()
        if (change := layout.actions.get(action)) is None:
            return super().perform(action, ids, actor)
        try:
            if ACTIONS[action].subject == "queue":
                require_names("queue", ids, {row.name for row in self._database.select(layout.queues or "")})
                return self._apply(change, list(map(self._database.literal, ids)))
            keys = [key for each in ids if (key := stored_key(self._database, layout, each))]
            done = self._apply(change, keys)
        finally:
            self._cache.forget()
        if not done and len(ids) == 1:
            job = read_job(self._database, layout, ids[0])
            if job and job.state in ACTIONS[action].states:
                raise Unsupported(f"On {self.name}, {action} applies only to {change.only}.")
        return done

    def close(self) -> None:
        self._database.close()

    def _layout(self) -> Layout:
        return self._known or self._probe()

    def _probe(self) -> Layout:
        found = find_one(self._target, self._database, self._system, self._options)
        self._known, self._options = self._system.describe(found.tables), found.options
        if self._known.newest_time:
            self._database.learn_zone(self._known.newest_time)
        self._probe_at = time.monotonic() + _PROBE_EVERY_S
        return self._known

    def _count(self, wanted: JobFilter) -> int | None:
        database, layout = self._database, self._layout()
        chosen = wanted_selections(database, layout, wanted).values()
        counts = Counts(
            database, layout, self._cache, database.clock(), dict.fromkeys(s.rows for s in chosen)
        )
        words = {each.rows.held_as if each.rows.stage == "held" else each.state for each in chosen}
        by_queue = [own for name, own in counts.by_queue.items() if wanted.queue in (None, name)]
        return None if counts.timed_out else sum(own.counts[word] for own in by_queue for word in words)

    def _apply(self, change: Change, values: list[str]) -> int:
        """A job that would be the second with its unique key is skipped."""
        try:
            return self._database.change(change.statement(", ".join(values))) if values else 0
        except Duplicate:
            if len(values) == 1:
                raise
        done = 0
        for half in (values[: len(values) // 2], values[len(values) // 2 :]):
            with suppress(Duplicate):
                done += self._apply(change, half)
        return done
