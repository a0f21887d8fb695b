"""Sidekiq 6 to 8, read from its Redis keys."""

import threading
from collections.abc import Sequence

from qtop.config import Settings
from qtop.errors import NotFound, Unavailable
from qtop.model import Capabilities, Job, Snapshot, State, Summary
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.health import server_alerts
from qtop.sources.systems.sidekiq import actions
from qtop.sources.systems.sidekiq.jobs import Jobs
from qtop.sources.systems.sidekiq.keys import Keys, Overview, read_overview
from qtop.sources.systems.sidekiq.processes import Processes
from qtop.sources.systems.sidekiq.queues import Queues, lost_job_alerts
from qtop.sources.systems.sidekiq.sets import Sets
from qtop.sources.systems.sidekiq.totals import read_totals
from qtop.targets import Target
from qtop.text import cut, timestamp

_NO_MIDDLEWARE = "The application's client middleware does not run."
_CAPABILITIES = Capabilities(
    frozenset({"workers", "jobs", "failures"}),
    {
        "retry": "Puts each job at the back of its queue. A dead one that fails again dies again. "
        + _NO_MIDDLEWARE,
        "run_now": f"Puts each job at the back of its queue now. {_NO_MIDDLEWARE}",
        "discard": "Deletes scheduled, failed and dead jobs for good. All others are left alone.",
        "quiet": "From its next heartbeat, the process finishes its jobs and takes no more. "
        "This cannot be undone: it must be restarted.",
        "unregister": "Removes a process that has been silent for 60s from Sidekiq's list, and with it "
        "the record of any jobs that it lost.",
    },
)
_JOB_ACTIONS: dict[str, tuple[State, ...]] = {
    "retry": ("dead", "failed"),
    "run_now": ("scheduled",),
    "discard": ("dead", "failed", "scheduled"),
}


class SidekiqSource(ListingSource):
    name = "Sidekiq"

    def __init__(self, target: Target) -> None:
        self._label = target.label
        self._redis = redis = Redis(target, prefix="")
        self._keys = keys = Keys(redis.options["prefix"].removesuffix(":"))
        self._processes, self._sets, self._jobs = Processes(redis, keys), Sets(redis, keys), Jobs(redis, keys)
        self._queues = Queues(redis, keys, self._sets)
        self._polling = threading.Lock()

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def poll(self) -> Snapshot:
        with self._polling:
            overview = self._overview()
            processes = self._processes.read(overview)
            workers = [process.worker for process in processes]
            return Snapshot(
                timestamp=timestamp(overview.now),
                kind="sidekiq",
                summary=Summary.of(workers),
                workers=workers,
                queues=self._queues.read(overview, processes),
                alerts=[*server_alerts(self._redis), *lost_job_alerts(processes)],
                only_listed_workers=True,
                totals=read_totals(self._redis, self._keys, processes, overview.now),
            )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        overview = self._overview()
        names = sorted(overview.queues) if queue is None else [queue]
        return self._jobs.ranges(overview, self._processes.read(overview), names)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        overview = self._overview()
        if job := self._jobs.find(job_id, overview, self._processes.read(overview)):
            return job
        raise NotFound(f"No job {cut(job_id, 200)}. Sidekiq keeps no record of a job that has finished.")

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        if action in _JOB_ACTIONS:
            return self._act_on_jobs(action, ids)
        if action not in _CAPABILITIES.actions:
            return super().perform(action, ids, actor)
        chosen = [each for each in self._processes.read(self._overview()) if each.worker.id in ids]
        return (actions.quiet if action == "quiet" else actions.unregister)(self._redis, self._keys, chosen)

    def close(self) -> None:
        self._redis.close()

    def _act_on_jobs(self, action: str, ids: Sequence[str]) -> int:
        found = self._jobs.find_in_sets(ids, _JOB_ACTIONS[action])
        entries = [found[each] for each in ids if each in found]
        if action == "discard":
            done = actions.discard(self._redis, self._keys, entries)
        else:
            done = actions.enqueue(self._redis, self._keys, entries, self._overview().now)
        self._sets.cache.forget()
        self._all_failures.forget()
        if action == "discard" and not done:
            self.refuse_lone_job(
                ids[:1], ("pending",), "On Sidekiq, only scheduled, failed and dead jobs can be discarded."
            )
        elif entries and not done:
            self.refuse_lone_job(
                ids, _JOB_ACTIONS[action], "Its payload is unreadable, so it can only be discarded."
            )
        return done

    def _overview(self) -> Overview:
        overview = read_overview(self._redis, self._keys)
        if overview.is_empty:
            where = f" under the namespace '{self._keys.namespace}'" if self._keys.namespace else ""
            raise Unavailable(
                f"{self._label} holds no Sidekiq queues or processes{where}. "
                "Check the database number, give any namespace as ?prefix=, or start a worker."
            )
        return overview


def open_source(target: Target, settings: Settings) -> SidekiqSource:
    return SidekiqSource(target)
