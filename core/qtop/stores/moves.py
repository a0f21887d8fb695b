"""Moves jobs between phases, keeping the counters and twins right."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from qtop.stores.database import Row, Transaction
from qtop.stores.phases import JOINABLE, MERGED, PENDING


class Standing(NamedTuple):
    id: int
    lane: int
    phase: int
    cause: int | None
    twin: str | None
    merged: int
    token: int | None


_STANDING = "SELECT id, lane, state, cause, twin, merged, token"
_LET_GO = "token = NULL, lock = NULL, cause = NULL"


def among(ids: list[int]) -> tuple[str, tuple[int, int, object]]:
    """A condition for just these distinct ids, and its $1 to $3. A run of ids needs no look-up for each."""
    first, last = min(ids), max(ids)
    if last - first + 1 == len(ids):
        return "id BETWEEN $1 AND $2", (first, last, 0)
    return "id = ANY($3)", (first, last, ids)


def locked(tx: Transaction, ids: list[int]) -> list[Standing]:
    rows = tx.rows(f"{_STANDING} FROM jobs WHERE id = ANY($1) ORDER BY id FOR UPDATE", ids) if ids else []
    return list(map(Standing._make, rows))


def locked_older(tx: Transaction, phase: int, lanes: list[int], before: float, limit: int) -> list[Standing]:
    sql = f"""{_STANDING} FROM jobs INDEXED BY jobs_in_order
        WHERE state = $1 AND lane = ANY($2) AND at <= $3 LIMIT $4 FOR UPDATE SKIP LOCKED"""
    return list(map(Standing._make, tx.rows(sql, phase, lanes, before, limit)))


def in_occupied(tx: Transaction, phase: int, lanes: list[int] | None, query: str) -> list[Row]:
    """Runs a query over `occupied`: the lanes with a job in this phase, found at one index probe each.

    A caller that knows the lanes gives them, since on PostgreSQL each probe steps over dead entries.
    """
    if lanes is not None:
        given = "WITH occupied (lane) AS (SELECT id FROM lanes WHERE id = ANY($1))"
        return tx.rows(f"{given} {query}", lanes) if lanes else []
    first = f"SELECT min(lane) FROM jobs INDEXED BY jobs_in_order WHERE state = {phase}"
    following = f"SELECT ({first} AND lane > occupied.lane) FROM occupied WHERE lane IS NOT NULL"
    return tx.rows(f"WITH RECURSIVE occupied (lane) AS ({first} UNION ALL {following}) {query}")


def oldest_by_lane(tx: Transaction, phase: int, lanes: list[int] | None = None) -> dict[int, float]:
    oldest = (
        f"SELECT min(at) FROM jobs INDEXED BY jobs_in_order WHERE state = {phase} AND lane = occupied.lane"
    )
    rows = in_occupied(tx, phase, lanes, f"SELECT lane, ({oldest}) FROM occupied WHERE lane IS NOT NULL")
    return {lane: at for lane, at in rows if at is not None}


def move(tx: Transaction, jobs: Sequence[Standing], phase: int, changes: str = "", *values: object) -> None:
    """`changes` are further assignments, whose parameters start at $3. The job's holder loses it."""
    if jobs:
        recount(tx, jobs, phase)
        sql = f"UPDATE jobs SET state = $1, {_LET_GO} {changes and ','} {changes} WHERE id = ANY($2)"
        tx.run(sql, phase, [job.id for job in jobs], *values)


def requeue(tx: Transaction, jobs: Sequence[Standing], changes: str = "", *values: object) -> None:
    """Make jobs pending. One whose twin already waits joins that twin instead."""
    twins = [job.twin for job in jobs if job.twin]
    sql = f"SELECT twin, id FROM jobs INDEXED BY jobs_joinable WHERE twin = ANY($1) AND {JOINABLE} FOR UPDATE"
    heirs: dict[str, int] = dict(tx.rows(sql, twins)) if twins else {}
    separate = []
    for job in jobs:
        if job.twin and (heir := heirs.setdefault(job.twin, job.id)) != job.id:
            move(tx, [job], MERGED, "heir = $3, at = $4", heir, tx.now)
            tx.run("UPDATE jobs SET merged = merged + $1 WHERE id = $2", job.merged + 1, heir)
        else:
            separate.append(job)
    move(tx, separate, PENDING, changes, *values)
    tx.wakes_workers |= bool(jobs)


def remove(tx: Transaction, jobs: Sequence[Standing]) -> None:
    if jobs:
        recount(tx, jobs, None)
        tx.run("DELETE FROM jobs WHERE id = ANY($1)", [job.id for job in jobs])


def recount(tx: Transaction, jobs: Sequence[Standing], phase: int | None, cause: int | None = None) -> None:
    for (lane, was, old_cause), count in Counter([job[1:4] for job in jobs]).items():
        tx.tally.count(lane, was, -count, old_cause)
        if phase is not None:
            tx.tally.count(lane, phase, count, cause)
