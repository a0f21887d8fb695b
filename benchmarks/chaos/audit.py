"""Holds a store, after its fleet has finished, against the evidence and against itself."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos import evidence
from benchmarks.chaos.app import PASSWORD
from benchmarks.chaos.sql import query
from benchmarks.sandbox import is_postgres, monitor_of
from qtop.errors import NotFound
from qtop.model import STATES, JobFilter
from qtop.stores.history.periods import HOUR, WHOLE
from qtop.stores.states import PROCESSED, PUBLIC_STATE
from tests.support import eventually

_CHECK_POSTGRES = """SELECT bt_index_check(oid, heapallindexed => TRUE) FROM pg_class
    WHERE relnamespace = 'qtop'::regnamespace AND relkind = 'i'"""


@dataclass
class Audit:
    requests: int
    jobs: int
    repeats: int
    kills: Counter
    faults: list[str]

    def __str__(self):
        kills = ", ".join(f"{victim} {count}" for victim, count in sorted(self.kills.items()))
        return "\n".join(
            [
                f"{self.jobs:,} acknowledged jobs, from {self.requests:,} requests",
                f"{self.kills.total():,} kills: {kills}",
                f"{self.repeats:,} repeats (runs beyond a job's first; coalescing jobs are left out)",
                *(f"FAILED: {fault}" for fault in self.faults),
                *([] if self.faults else ["Nothing was lost, nothing overlapped, and the store is sound."]),
            ]
        )


def audit(fleet, *, keeps_every_job):
    folder, target = fleet.sandbox.folder, fleet.target
    requests = [(key, int(job), float(at)) for key, job, at in evidence.read(folder, evidence.ACKNOWLEDGED)]
    jobs = {job for _, job, _ in requests}
    starts = Counter(key for (key,) in evidence.read(folder, evidence.STARTED))
    rows = _rows_by_state(target)
    findings = {
        "requests that no complete run followed": _unanswered(requests, folder),
        "ids given to two jobs": _reused_ids(requests),
        "overlaps of a lock or of equal jobs": evidence.read(folder, evidence.OVERLAPPED),
        "acknowledged jobs not processed": _unprocessed(jobs, target) if keeps_every_job else [],
        "jobs that are not processed, besides one next run": _unfinished(rows, keeps_every_job),
        "jobs without exactly one follow-up": _misfollowed(target) if keeps_every_job else [],
        "differences between jobs and their follow-ups": _follow_up_difference(folder),
        "schedules with no next run": _stopped_schedules(target),
        "counts that differ from the rows": _miscounts(rows, target),
        "totals that differ from the history": _history_difference(target),
        "secrets in the log": [
            line for line in Path(fleet.sandbox.log.name).read_text().splitlines() if PASSWORD in line
        ],
        "faults in the integrity check": _corruption(target),
        "processes left": _survivors(fleet.sandbox),
    }
    return Audit(
        requests=len(requests),
        jobs=len(jobs),
        repeats=sum(runs - 1 for key, runs in starts.items() if not key.startswith(evidence.COALESCING)),
        kills=fleet.kills,
        faults=fleet.faults
        + [f"{len(found):,} {what}, such as {found[:3]}" for what, found in findings.items() if found],
    )


def _unanswered(requests, folder):
    last_began = {}
    for key, began in evidence.read(folder, evidence.FINISHED):
        last_began[key] = max(float(began), last_began.get(key, 0))
    return [(key, job) for key, job, asked_at in requests if last_began.get(key, 0) < asked_at]


def _reused_ids(requests):
    keys = Counter(job for _, job in {request[:2] for request in requests})
    return [job for job, count in keys.items() if count > 1]


def _unprocessed(jobs, target):
    def state_of(job):
        with suppress(NotFound):
            return monitor.job(str(job)).state

    with monitor_of(target) as monitor:
        processed = set(map(int, monitor.source.job_ids(JobFilter(states=("processed",)))))
        # A job that merged into another is found only by its id.
        return [job for job in jobs - processed if state_of(job) != "processed"]


def _unfinished(rows, keeps_every_job):
    ends = ("processed",) if keeps_every_job else ("processed", "dead")
    others = {key: count for key, count in rows.items() if key[1] not in ends}
    return [] if others == {("default", "scheduled"): 1} else [others]


def _misfollowed(target):
    sql = f"""SELECT jobs.id FROM jobs JOIN lanes ON lanes.id = lane
        WHERE options LIKE '%"on_success":["follower %' AND state = {PROCESSED}"""
    parents = Counter(query(target, "SELECT parent FROM jobs WHERE parent IS NOT NULL"))
    followed = Counter(query(target, sql))
    return list((parents - followed) + (followed - parents))


def _follow_up_difference(folder):
    """By the journals, which outlast the jobs."""
    led, followed = (
        len({job for (job,) in evidence.read(folder, each)}) for each in (evidence.LED, evidence.FOLLOWED)
    )
    return [] if led == followed else [f"{led} jobs, {followed} follow-ups"]


def _history_difference(target):
    """The counters' later buckets are still to be moved into the history."""
    sql = f"""SELECT (SELECT sum(succeeded) FROM counters WHERE cause = 0 AND bucket = 0),
        (SELECT sum(succeeded) FROM counters WHERE cause = 0 AND bucket > 0),
        (SELECT sum(processed) FROM history WHERE span_s = {HOUR} AND series = {WHOLE})"""
    total, recent, recorded = (each or 0 for each in query(target, sql)[0])
    return [] if total == recent + recorded else [f"{total} processed, {recent + recorded} recorded"]


def _stopped_schedules(target):
    sql = """SELECT count(*) FROM jobs, schedules
        WHERE job = id AND state_at = schedules.due_at"""
    return [] if query(target, sql) == [(1,)] else ["scheduled"]


def _rows_by_state(target):
    sql = """SELECT queue, state, count(*) FROM jobs JOIN lanes ON lanes.id = lane
        GROUP BY queue, state"""
    rows = Counter()
    for queue, phase, count in query(target, sql):
        if phase in PUBLIC_STATE:
            rows[queue, PUBLIC_STATE[phase]] += count
    return rows


def _miscounts(rows, target):
    with monitor_of(target) as monitor:
        counts = Counter(
            {(q.name, state): getattr(q, state) for q in monitor.poll().queues for state in STATES}
        )
    return [(*key, counts[key], rows[key]) for key in counts.keys() | rows.keys() if counts[key] != rows[key]]


def _corruption(target):
    if not is_postgres(target):
        return [line for (line,) in query(target, "PRAGMA integrity_check") if line != "ok"]
    query(target, "CREATE EXTENSION amcheck")
    query(target, _CHECK_POSTGRES)  # It raises at the first fault.
    return query(target, "SELECT msg FROM verify_heapam('qtop.jobs')")


def _survivors(sandbox):
    with suppress(AssertionError):
        eventually(lambda: not sandbox.survivors(), timeout=5)
    return sandbox.survivors()
