"""Drives a store as supervisors would, one step at a time and with no processes."""

import itertools
import json

from qtop.config import Settings
from qtop.engine.specs import options_for
from qtop.model import STATES, JobFilter
from qtop.stores import open_store
from qtop.stores.records import Ending, Enrolment, NewJobs, Report, Want
from qtop.targets import resolve_target

TASKS = frozenset("abc")
_tokens = itertools.count(1)


def opened(target, **options):
    return open_store(resolve_target(target, Settings()), Settings().engine, **options)


def enrolment(worker, **changes):
    limits = {"heartbeat": 5, "stale_after": 30, "orphan_after": 60, "queues": ["default"], **changes}
    return Enrolment(id=worker, name=worker, hostname="host", pid=1, **limits)


class Driver:
    def __init__(self, target):
        self.target = target
        self.store = opened(target, create=True)
        self.store.roster.beat([enrolment("w")])

    def close(self):
        self.store.close()

    def add(self, *args, task="a", delay_s=None, **options):
        fixed = options_for(task, "python", Settings().engine, **options)
        if delay_s is None:
            return self.store.intake.add_one(fixed, json.dumps(args))
        return self.store.intake.add([NewJobs(fixed, [json.dumps(args)], delay_s)])[0].ids[0]

    def add_many(self, calls, task="a", **options):
        fixed = options_for(task, "python", Settings().engine, **options)
        return self.store.intake.add([NewJobs(fixed, [json.dumps(call) for call in calls])])[0]

    def claim(self, batch_size=1, worker="w", **limits):
        limits = {"tasks": TASKS, "queues": None, "fast_tasks": TASKS, **limits}
        want = Want(worker=worker, token=next(_tokens), batch_size=batch_size, **limits)
        return self.store.dispatch.exchange([], [want]).get(worker)

    def report(self, claim, **what):
        self.store.dispatch.exchange([Report(worker="w", token=claim.token, **what)], [])

    def end(self, claim, state="processed", **how):
        _, job_id, _, earlier_attempts, _ = claim.jobs[0]
        self.report(claim, endings=[Ending(job_id=job_id, state=state, attempts=earlier_attempts + 1, **how)])

    def fail(self, error, *args, state="dead", **options):
        job_id = self.add(*args, priority=9, **options)
        self.end(self.claim(), state, error=error, retry_in_s=300 * (state == "failed"))
        return job_id

    def job(self, job_id):
        return self.store.catalog.job(job_id)

    def listed(self, *states, page_size=1000, **wanted):
        jobs, cursor = [], None
        while True:
            page = self.store.catalog.jobs(JobFilter(states, **wanted), page_size, cursor)
            jobs += [job.id for job in page.jobs]
            if not (cursor := page.cursor):
                return jobs

    def queue(self, name="default"):
        return next(queue for queue in self.store.survey.snapshot().queues if queue.name == name)

    def counts(self):
        queues = self.store.survey.snapshot().queues
        return {state: n for state in STATES if (n := sum(getattr(queue, state) for queue in queues))}


def ids(claim):
    return [job[1] for job in claim.jobs] if claim else []
