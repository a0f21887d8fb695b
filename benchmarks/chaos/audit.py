"""Holds a store, after its fleet has finished, against the evidence and against itself."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass

import apsw

from benchmarks.chaos import evidence
from benchmarks.sandbox import is_postgres, monitor_of
from qtop.errors import NotFound
from qtop.model import STATES, JobFilter
from qtop.stores.states import PROCESSED, PUBLIC_STATE
from tests.support import eventually
from tests.support.postgres import Postgres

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
        kills = ", ".join(f"{count} {victim}s" for victim, count in sorted(self.kills.items()))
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
        "jobs that are not processed, besides one next run": _unfinished(rows),
        "jobs without exactly one follow-up": _misfollowed(target) if keeps_every_job else [],
        "schedules with no next run": _stopped_schedules(target),
        "counts that differ from the rows": _miscounts(rows, target),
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


def _unfinished(rows):
    others = {key: count for key, count in rows.items() if key[1] != "processed"}
    return [] if others == {("default", "scheduled"): 1} else [others]


def _misfollowed(target):
    schema = "qtop" if is_postgres(target) else "main"
    sql = f"""SELECT jobs.id FROM {schema}.jobs JOIN {schema}.lanes ON lanes.id = lane
        WHERE options LIKE '%"on_success":["follower"]%' AND state = {PROCESSED}"""
    parents = Counter(_query(target, f"SELECT parent FROM {schema}.jobs WHERE parent IS NOT NULL"))
    followed = Counter(_query(target, sql))
    return list((parents - followed) + (followed - parents))


def _stopped_schedules(target):
    schema = "qtop" if is_postgres(target) else "main"
    sql = f"""SELECT count(*) FROM {schema}.jobs, {schema}.schedules
        WHERE job = id AND state_at = schedules.due_at"""
    return [] if _query(target, sql) == [(1,)] else ["scheduled"]


def _rows_by_state(target):
    schema = "qtop" if is_postgres(target) else "main"
    sql = f"""SELECT queue, state, count(*) FROM {schema}.jobs JOIN {schema}.lanes ON lanes.id = lane
        GROUP BY queue, state"""
    rows = Counter()
    for queue, phase, count in _query(target, sql):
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
        return [line for (line,) in _query(target, "PRAGMA integrity_check") if line != "ok"]
    _query(target, "CREATE EXTENSION amcheck")
    _query(target, _CHECK_POSTGRES)  # It raises at the first fault.
    return _query(target, "SELECT msg FROM verify_heapam('qtop.jobs')")


def _survivors(sandbox):
    with suppress(AssertionError):
        eventually(lambda: not sandbox.survivors(), timeout=5)
    return sandbox.survivors()


def _query(target, sql):
    if is_postgres(target):
        return Postgres.sql(target, sql)
    with closing(apsw.Connection(target)) as connection:
        return connection.execute(sql).fetchall()
