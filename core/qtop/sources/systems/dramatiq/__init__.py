"""Dramatiq 1 and 2, read from its Redis keys. Not through its broker class: even a size query writes."""

import threading
from collections.abc import Sequence

from qtop.config import Settings
from qtop.errors import NotFound, Unavailable
from qtop.model import Capabilities, Job, JobFilter, Snapshot, Summary
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.health import server_alerts
from qtop.sources.support.redis.scanning import KeyScan
from qtop.sources.systems.dramatiq.actions import act_on_dead
from qtop.sources.systems.dramatiq.delayed import DelayedMessages
from qtop.sources.systems.dramatiq.jobs import Jobs
from qtop.sources.systems.dramatiq.keys import DEFAULT_QUEUE, Keys, dead, delayed
from qtop.sources.systems.dramatiq.queues import Queues, stranded_alerts
from qtop.sources.systems.dramatiq.reading import Reading, take_reading
from qtop.sources.systems.dramatiq.workers import Workers
from qtop.targets import Target
from qtop.text import cut, timestamp

_CAPABILITIES = Capabilities(
    frozenset({"workers", "jobs", "failures"}),
    {
        "retry": "Puts dead messages at the back of their queue, unchanged. Their retries stay spent, so "
        "one that fails again dies again. Those that await a retry are left alone.",
        "discard": "Deletes dead messages for good. All others are left alone.",
    },
)


class DramatiqSource(ListingSource):
    name = "Dramatiq"

    def __init__(self, target: Target) -> None:
        self._label = target.label
        self._redis = redis = Redis(target, prefix="dramatiq")
        self._keys = keys = Keys(redis.options["prefix"].removesuffix(":"))
        self._scan = KeyScan(redis, "*.msgs", prefix=keys.ids(""))
        self._names: frozenset[str] = frozenset()  # An empty queue has no keys, so all that were seen.
        delayed = DelayedMessages(redis, keys)
        self._queues, self._jobs = Queues(redis, keys, delayed), Jobs(redis, keys, delayed)
        self._workers, self._top_failures = Workers(), TopFailures()
        self._polling = threading.Lock()

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        with self._polling:
            reading = self._read()
            while backlogs := self._queues.note_heads(reading):
                self._queues.await_moves(backlogs, reading)
                reading = take_reading(self._redis, self._keys, reading.queues)
            now, workers = reading.now, self._workers.read(reading)
            queues = self._queues.read(reading, workers)
            self._top_failures.fill_in(
                queues, lambda each: self._jobs.dead_range(each.name, each.dead or 0, now)
            )
            self._queues.name_top_retries(queues, now)
        alerts = [*server_alerts(self._redis), *self._scan.alerts(), *stranded_alerts(reading, workers)]
        return Snapshot(
            timestamp=timestamp(now),
            kind="dramatiq",
            summary=Summary.of(list(workers.values())),
            workers=list(workers.values()),
            queues=queues,
            alerts=alerts,
            only_listed_workers=True,
            workers_name_queues=False,
        )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        reading = self._read(queue)
        return self._jobs.ranges(reading) + self._jobs.delayed_ranges(reading)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        if job := self._jobs.find(job_id, self._read()):
            return job
        raise NotFound(
            f"No job {cut(job_id, 200)}. Dramatiq forgets a message that has finished, "
            "and gives it a new id whenever it is delayed or falls due."
        )

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action not in _CAPABILITIES.actions:
            return super().perform(action, ids, actor)
        queues = [name for name, queue in self._read().queues.items() if queue.dead]
        done = act_on_dead(self._redis, self._keys, action, queues, ids)
        self._all_failures.forget()
        if not done:
            why = "On Dramatiq, only dead messages can be changed: workers hold others in memory."
            self.refuse_lone_job(
                ids[:1], ("failed",) if action == "retry" else ("failed", "scheduled", "pending"), why
            )
        return done

    def close(self) -> None:
        self._redis.close()

    def _ranges_for(self, wanted: JobFilter) -> list[JobRange]:
        if not wanted.states or {"scheduled", "failed"}.intersection(wanted.states):
            return super()._ranges_for(wanted)
        return [each for each in self._jobs.ranges(self._read(wanted.queue)) if each.state in wanted.states]

    def _find_queues(self) -> set[str]:
        """The default one is looked for at every poll, since on a large database scans are far apart."""
        usual = [
            self._keys.bodies(each) for each in (DEFAULT_QUEUE, delayed(DEFAULT_QUEUE), dead(DEFAULT_QUEUE))
        ]
        [exists] = self._redis.run([("EXISTS", *usual)])
        return set(filter(None, map(self._keys.queue_of, [*self._scan.keys(), *(usual if exists else ())])))

    def _read(self, queue: str | None = None) -> Reading:
        if queue is None:
            self._names |= self._find_queues()
        reading = take_reading(self._redis, self._keys, self._names if queue is None else [queue])
        if not (reading.beats or self._names):
            raise Unavailable(
                f"{self._label} holds no Dramatiq queues or workers under the prefix "
                f"'{self._keys.namespace}'. Check the database number and ?prefix=, or start a worker."
            )
        return reading


def open_source(target: Target, settings: Settings) -> DramatiqSource:
    return DramatiqSource(target)
