"""Moves jobs between states, keeping the counters right and merging equal jobs."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from qtop.stores.database import Transaction, columns
from qtop.stores.states import FAILED, MERGED, PENDING, UNGROUPED, WAITS_WITH_KEY
from qtop.stores.write.runs import hand_over_runs


class LockedJob(Struct, gc=False):
    """A row that this transaction has locked, with what it takes to move it."""

    id: int
    lane: int
    state: int
    cause: int | None
    dedupe_key: str | None
    merged: int
    merged_into: int | None
    token: int | None
    ended_runs: int


class IdSet:
    """A condition for just these distinct ids. A run of ids is one range, and needs no look-up for each."""

    def __init__(self, ids: list[int]) -> None:
        first, last = min(ids), max(ids)
        is_run = last - first + 1 == len(ids)
        self._test = "BETWEEN :first_id AND :last_id" if is_run else "= ANY(:ids)"
        self.condition = self.condition_on("id")
        self.parameters = {"first_id": first, "last_id": last} if is_run else {"ids": ids}

    def condition_on(self, column: str) -> str:
        return f"{column} {self._test}"


_SELECT = f"SELECT {columns(LockedJob)} FROM jobs"


def lock_jobs(tx: Transaction, ids: list[int]) -> list[LockedJob]:
    return (
        tx.fetch(LockedJob, f"{_SELECT} WHERE id = ANY(:ids) ORDER BY id FOR UPDATE", ids=ids) if ids else []
    )


def lock_oldest(tx: Transaction, state: int, lane: int, before: float, limit: int) -> list[LockedJob]:
    """Jobs whose `state_at` is no later than `before`."""
    sql = f"""{_SELECT} INDEXED BY jobs_in_order WHERE state = :state AND lane = :lane AND state_at <= :before
        ORDER BY state_at, id LIMIT :limit FOR UPDATE SKIP LOCKED"""
    return tx.fetch(LockedJob, sql, state=state, lane=lane, before=before, limit=limit)


def move(tx: Transaction, jobs: Sequence[LockedJob], state: int, *changes: str, **values: object) -> None:
    """Takes them from any worker that has them. `changes` are further assignments, and may use `:now`."""
    if jobs:
        count_moved(tx, jobs, state)
        assignments = ["state = :state", "token = NULL", "lock = NULL", *changes]
        if state in UNGROUPED:
            assignments.append("cause = NULL")
        sql = f"UPDATE jobs SET {', '.join(assignments)} WHERE id = ANY(:ids)"
        tx.run(sql, state=state, ids=[job.id for job in jobs], now=tx.now, **values)


def make_pending(tx: Transaction, jobs: Sequence[LockedJob], *changes: str, **values: object) -> None:
    """Like `move`. A job that is equal to a waiting one merges into that instead."""
    keys = [job.dedupe_key for job in jobs if job.dedupe_key]
    sql = f"""{_SELECT} INDEXED BY jobs_waiting_by_key
        WHERE dedupe_key = ANY(:keys) AND {WAITS_WITH_KEY} FOR UPDATE"""
    waiting = {job.dedupe_key: job for job in tx.fetch(LockedJob, sql, keys=keys)} if keys else {}
    separate = []
    for job in jobs:
        survivor = waiting.setdefault(job.dedupe_key, job) if job.dedupe_key else job
        if survivor.id == job.id:
            separate.append(job)
        else:
            _merge(tx, job, survivor)
    move(tx, separate, PENDING, *changes, **values)
    tx.wakes_workers |= bool(jobs)


def delete(tx: Transaction, jobs: Sequence[LockedJob]) -> None:
    if jobs:
        count_moved(tx, jobs, None)
        chosen = IdSet([job.id for job in jobs])
        tx.run(f"DELETE FROM jobs WHERE {chosen.condition}", **chosen.parameters)
        for table in ("runs", "outputs"):
            tx.run(f"DELETE FROM {table} WHERE {chosen.condition_on('job')}", **chosen.parameters)


def count_moved(tx: Transaction, jobs: Sequence[LockedJob], state: int | None) -> None:
    """For a caller that changes the rows itself. None means that they are deleted."""
    for (lane, was, cause), count in Counter([(job.lane, job.state, job.cause) for job in jobs]).items():
        tx.counters.count(lane, was, -count, cause)
        if state is not None:
            tx.counters.count(lane, state, count, None if state in UNGROUPED else cause)


def regrouped(tx: Transaction, job: LockedJob, cause: int | None) -> LockedJob:
    """Counts it in another failure group. The caller stores the new cause."""
    tx.counters.count(job.lane, job.state, -1, job.cause)
    tx.counters.count(job.lane, job.state, 1, cause)
    return replace(job, cause=cause)


def _merge(tx: Transaction, job: LockedJob, survivor: LockedJob) -> None:
    tx.run("UPDATE jobs SET merged = merged + :more WHERE id = :id", more=job.merged + 1, id=survivor.id)
    hand_over_runs(tx, job.id, to=survivor.id)
    if job.state == FAILED:
        # Or a task that keeps failing, and keeps being requested, would never run out of attempts.
        sql = """UPDATE jobs SET attempts = greatest(attempts, (SELECT attempts FROM jobs WHERE id = :failed))
            WHERE id = :id"""
        tx.run(sql, failed=job.id, id=survivor.id)
    if job.cause and not survivor.cause:
        # The work has still not succeeded, so its failure must not vanish with the job.
        survivor.cause = regrouped(tx, survivor, job.cause).cause
        failure = "cause, failing_since, error, exit_code"
        sql = f"UPDATE jobs SET ({failure}) = (SELECT {failure} FROM jobs WHERE id = :failed) WHERE id = :id"
        tx.run(sql, failed=job.id, id=survivor.id)
    move(tx, [job], MERGED, "merged_into = :survivor", "state_at = :now", survivor=survivor.id)
