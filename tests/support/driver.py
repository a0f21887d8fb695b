"""Drives a store as supervisors would, one step at a time and with no processes."""

import itertools
import json

from msgspec.structs import replace

from qtop.config import Settings
from qtop.engine.tasks import options_for
from qtop.model import STATES, JobFilter
from qtop.output import Chunk
from qtop.stores import open_store
from qtop.stores.records import (
    AttemptResult,
    ClaimRequest,
    Implementation,
    NewJobs,
    Report,
    SupervisorRegistration,
    TaskSpec,
    WorkerRegistration,
)
from qtop.stores.write.declarations import Declarer
from qtop.targets import resolve_target

TASKS = {name: Implementation("python") for name in "abc"}
_tokens = itertools.count(1)


def opened(target, **options):
    return open_store(resolve_target(target, Settings()), Settings().engine, **options)


def registration(worker, **changes):
    limits = {"heartbeat": 5, "stale_after": 30, "orphan_after": 60, "queues": ["default"], **changes}
    return WorkerRegistration(id=worker, name=worker, hostname="host", pid=1, supervisor="s", **limits)


class Driver:
    def __init__(self, target):
        self.target = target
        self.store = opened(target, create=True)
        self._publish([])
        self.store.workers.beat([registration("w")])

    def _publish(self, schedules):
        specs = [TaskSpec(options_for(task, "python", Settings().engine, {})) for task in TASKS]
        limits = {"max_workers": 3, "lifetime": 595, "orphan_after": 60}
        self.store.workers.publish(
            SupervisorRegistration(
                id="s", name="s", hostname="host", tasks=specs, schedules=schedules, **limits
            )
        )

    def declare(self, schedules):
        self._publish(schedules)
        self.store.declarations.apply(Declarer("s", TASKS, {"python": "s"}))

    def close(self):
        self.store.close()

    def add(self, *args, task="a", delay_s=None, **options):
        fixed = options_for(task, "python", Settings().engine, options)
        if "{" in (fixed.lock or ""):
            return self.add_many([args], task, delay_s, **options).ids[0]
        if delay_s is None:
            return self.store.enqueue.add_one(fixed, json.dumps(args))
        return self.store.enqueue.add([NewJobs(fixed, [json.dumps(args)], delay_s)])[0].ids[0]

    def add_many(self, calls, task="a", delay_s=None, **options):
        fixed = options_for(task, "python", Settings().engine, options)
        jobs = NewJobs(fixed, [json.dumps(call) for call in calls], delay_s)
        if "{" in (fixed.lock or ""):
            jobs.options = replace(fixed, lock_by_argument=True)
            jobs.lock_keys = [fixed.lock.format(*call) for call in calls]
        return self.store.enqueue.add([jobs])[0]

    def claim(self, batch_size=1, worker="w", **limits):
        limits = {"tasks": TASKS, "queues": None, "fast_tasks": frozenset(TASKS), **limits}
        request = ClaimRequest(worker=worker, token=next(_tokens), batch_size=batch_size, **limits)
        return self.store.dispatch.exchange([], [request]).claims.get(worker)

    def report(self, claim, **what):
        self.store.dispatch.exchange([Report(worker="w", token=claim.token, **what)], [])

    def end(self, claim, state="processed", **how):
        job = claim.jobs[0]
        self.report(
            claim, results=[AttemptResult(job_id=job.id, state=state, attempts=job.attempts + 1, **how)]
        )

    def fail(self, error, *args, state="dead", **options):
        job_id = self.add(*args, priority=9, **options)
        self.end(self.claim(), state, error=error, retry_in_s=300 * (state == "failed"))
        return job_id

    def job(self, job_id):
        return self.store.job.get(job_id)

    def listed(self, *states, page_size=1000, **wanted):
        jobs, cursor = [], None
        while True:
            page = self.store.jobs.page(JobFilter(states, **wanted), page_size, cursor)
            jobs += [job.id for job in page.jobs]
            if not (cursor := page.cursor):
                return jobs

    def queue(self, name="default"):
        return next(queue for queue in self.store.snapshots.take().queues if queue.name == name)

    def counts(self):
        queues = self.store.snapshots.take().queues
        return {state: n for state in STATES if (n := sum(getattr(queue, state) for queue in queues))}


def ids(claim):
    return [job.id for job in claim.jobs] if claim else []


def printed(text):
    return [Chunk(0, len(text), text)]
