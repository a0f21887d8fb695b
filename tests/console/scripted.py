"""A source that tests can script: a small incident, held in memory."""

import threading
from collections import Counter

from msgspec.structs import replace

from qtop.actions import ACTIONS
from qtop.causes import cause_of
from qtop.errors import NotFound
from qtop.masking import search_finds
from qtop.model import (
    STATES,
    Activity,
    Capabilities,
    Event,
    FailureGroup,
    Job,
    JobPage,
    Queue,
    Snapshot,
    Summary,
    TaskShare,
    Worker,
)
from qtop.sources.base import Source

NOW = "2027-01-02T16:00:00.000Z"
TRACEBACK = """Traceback (most recent call last):
  File "billing/tasks.py", line 41, in charge
    gateway.charge(order, api_token)
ConnectionError: gateway timed out after 30s"""


def worker(name, status="active", queues=("mail",), **fields):
    usual = {"id": f"app1:4242:{name}", "active_jobs": 1, "processed": 1204, "failed": 0, "uptime_s": 310}
    usual |= {"last_seen_s": 200 if status == "stale" else 60, "hostname": "app1", "pid": 4242}
    return Worker(name=name, status=status, queues=queues, concurrency=1, registered_at=NOW, **usual | fields)


def dead_job(number, **fields):
    usual = {"task": "charge", "queue": "billing", "state": "dead", "attempts": 4, "max_attempts": 4}
    usual |= {"args": [number, "hunter2-secret"], "params": ["order", "api_token"], "output": TRACEBACK}
    usual |= {"error": f"ConnectionError: gateway timed out for order {number}", "worker": "billing-1"}
    return Job(id=number, age_s=90, running_s=30.0, created_at=NOW, ended_at=NOW, **usual | fields)


def pending_job(number, queue="reports", task="render"):
    return Job(id=number, task=task, args=[f"report-{number}"], queue=queue, state="pending", age_s=250)


class ScriptedSource(Source):
    name = "The scripted system"
    default_interval_ms = 3_600_000

    def __init__(self):
        self.workers = [
            worker("mailer-1", queues=("mail", "bulk"), failed=2),
            worker("mailer-2"),
            worker("billing-1", queues=("billing",), processed=388, failed=31),
            worker("reports-2", "stale", (), processed=87),
        ]
        self.stored = [
            *map(dead_job, (1, 2, 3)),
            dead_job(4, task="send", queue="mail", state="failed", attempts=1, error="550 no such user"),
            *map(pending_job, range(5, 17)),
        ]
        self.paused = set()
        self.log = [Event(at=NOW, age_s=420, actor="ana@ops1", action="retry", message="Retried 12 jobs.")]
        self.abilities = {"workers", "jobs", "failures", "log"}
        self.actions = {name: f"This is what {name} does here." for name in ACTIONS if name != "quiet"}
        self.summary = None
        self.fault = None
        self.answering = threading.Event()
        self.answering.set()
        self.polls = 0
        self.pages_read = 0
        self.performed = []

    def poll(self):
        self.polls += 1
        self.answering.wait()
        if self.fault:
            raise self.fault
        return Snapshot(
            timestamp=NOW,
            kind="sqlite",
            summary=self.summary or Summary.of(self.workers),
            workers=self.workers and list(self.workers),
            queues=[self._queue(name) for name in sorted({job.queue for job in self.stored})],
            max_workers=4,
            worker_lifetime_s=595,
        )

    def capabilities(self):
        return Capabilities(frozenset(self.abilities), self.actions)

    def jobs(self, wanted, limit, cursor):
        self.pages_read += 1
        matching = [
            job
            for job in self.stored
            if job.state in (wanted.states or STATES)
            and wanted.queue in (None, job.queue)
            and wanted.cause in (None, _cause(job))
            and (not wanted.search or search_finds(wanted.search, job))
        ]
        end = int(cursor or 0) + limit
        return JobPage(matching[end - limit : end], str(end) if end < len(matching) else None, len(matching))

    def job(self, job_id, *, reveal=False):
        for job in self.stored:
            if str(job.id) == job_id:
                return job
        raise NotFound(f"No job {job_id}.")

    def failures(self):
        groups = {}
        for job in self.stored:
            if job.state in ("failed", "dead"):
                groups.setdefault(_cause(job), []).append(job)
        return [
            FailureGroup(
                cause=cause,
                task=jobs[0].task,
                error=jobs[0].error,
                queues=[jobs[0].queue],
                count=len(jobs),
                dead=sum(job.state == "dead" for job in jobs),
                first_seen_s=600,
                last_seen_s=90,
            )
            for cause, jobs in groups.items()
        ]

    def events(self, limit, wanted):
        words = (wanted.search or "").lower().split()
        return [event for event in self.log if all(word in repr(event).lower() for word in words)][:limit]

    def perform(self, action, ids, actor):
        self.performed.append((action, list(ids)))
        ids, before = set(ids), len(self.workers) + len(self.stored)
        if action == "unregister":
            self.workers = [each for each in self.workers if each.id not in ids]
        elif action == "discard":
            self.stored = [job for job in self.stored if str(job.id) not in ids]
        else:
            if action == "retry":
                self.stored = [replace(j, state="pending") if str(j.id) in ids else j for j in self.stored]
            self.paused = {"pause": self.paused | ids, "resume": self.paused - ids}.get(action, self.paused)
            return len(ids) or 1
        return before - len(self.workers) - len(self.stored)

    def _queue(self, name):
        jobs = [job for job in self.stored if job.queue == name]
        counts = Counter(job.state for job in jobs)
        waiting = Counter(job.task for job in jobs if job.state == "pending")
        pause = {"paused_by": "ana@ops1", "paused_at": NOW, "paused_s": 120} if name in self.paused else {}
        return Queue(
            name,
            paused=bool(pause),
            **pause,
            **{state: counts[state] for state in STATES},
            oldest_wait_s=250 if waiting else None,
            tasks=[TaskShare(*share) for share in waiting.most_common(3)],
            running=[],
            recent=Activity(60, len(jobs), 0 if waiting else 120, 0, counts["pending"]),
            top_failure=next((group for group in self.failures() if name in group.queues), None),
        )


def _cause(job):
    return str(cause_of(job.task, job.error or ""))
