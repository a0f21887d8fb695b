"""Puts a snapshot together from a system's counts, workers, activity and failures."""

import threading
from typing import Any

from qtop.model import Alert, Queue, Snapshot, Summary, total
from qtop.sources.support import parsing
from qtop.sources.systems.sql.activity import RecentActivity
from qtop.sources.systems.sql.cache import Cache
from qtop.sources.systems.sql.counts import Counts
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.failures import Failures
from qtop.sources.systems.sql.layout import Layout
from qtop.sources.systems.sql.workers import Workers
from qtop.text import timestamp

# A queue that is only a name on its jobs would come and go as it drains.
_EMPTY_QUEUE_SHOWN_S = 3600
_UNKNOWN_ZONE = (
    "job times are ahead of the clock, so waits may be longer; set TZ to the application's time zone"
)


class Poller:
    def __init__(self, kind: str, database: Database, cache: Cache, failures: Failures) -> None:
        self._kind, self._database, self._cache, self._failures = kind, database, cache, failures
        self._activity = RecentActivity(database, cache)
        self._seen_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def poll(self, layout: Layout) -> Snapshot:
        with self._lock:
            knows_zone = not layout.newest_time or self._database.learn_zone(layout.newest_time)
            snapshot = self._poll(self._database, layout, self._database.clock())
        if not knows_zone:
            snapshot.alerts.append(Alert("store", "warning", None, _UNKNOWN_ZONE))
        return snapshot

    def _poll(self, database: Database, layout: Layout, now: float) -> Snapshot:
        counts = Counts(database, layout, self._cache, now, layout.rows)
        self._cache.jobs = counts.total()
        workers = Workers(database, layout, now)
        listed = {row.name: row for row in self._listed(layout.queues)} if layout.queues else {}
        active = counts.by_queue.keys() | self._activity.read(layout, now)
        names = self._remembered(active, now) | listed.keys() | workers.named_queues()
        queues = [counts.queue(name) for name in sorted(names)]
        for queue in queues:
            queue.paused = False if layout.knows_pauses else None
            if (row := listed.get(queue.name)) and row.is_paused:
                since = parsing.moment(row.paused_at)
                queue.paused, queue.paused_at, queue.paused_s = (
                    True,
                    parsing.iso(since),
                    parsing.since(since, now),
                )
        self._activity.fill_in(layout, queues)
        if layout.served:
            _mark_unserved(queues, {row.name for row in database.select(layout.served)})
        rows = workers.rows(queues, counts.by_queue) if layout.workers else None
        self._failures.add_evidence(layout, queues, counts.by_queue, now)
        processing = total([queue.processing for queue in queues])
        return Snapshot(
            timestamp=timestamp(now),
            kind=self._kind,
            summary=Summary(active_jobs=processing) if rows is None else Summary.of(rows),
            workers=rows,
            queues=queues,
            alerts=counts.alerts(),
            workers_name_queues=workers.name_their_queues,
        )

    def _listed(self, queues: str) -> list[Any]:
        database = self._database
        return database.select(
            f"""SELECT {database.text("name")} AS name, is_paused, {database.epoch("paused_at")} AS paused_at
            FROM ({queues}) AS queues WHERE name IS NOT NULL"""
        )

    def _remembered(self, names: set[str], now: float) -> set[str]:
        recent = {name: at for name, at in self._seen_at.items() if now - at < _EMPTY_QUEUE_SHOWN_S}
        self._seen_at = recent | dict.fromkeys(names, now)
        return set(self._seen_at)


def _mark_unserved(queues: list[Queue], served: set[str]) -> None:
    for queue in queues:
        if not served & {"*", queue.name}:
            queue.workers = queue.idle_workers = 0
