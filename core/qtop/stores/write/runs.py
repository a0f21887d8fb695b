"""Keeps each attempt of a job, and what it printed."""

from collections.abc import Sequence

from msgspec import Struct

from qtop.output import KEPT_END, KEPT_START, Chunk
from qtop.stores.database import Transaction
from qtop.stores.read.job import MOST_RUNS, OF_ATTEMPT
from qtop.stores.states import STOPPING

_ATTEMPTS_WITH_OUTPUT = 20  # The latest, and besides those the first.
_LEAST_CHUNK_SIZE = 1024  # So that the number of chunks is bounded too.
# A job that is being cancelled has the time of that in `state_at`.
_ADD_RUN = f"""INSERT INTO runs (job, attempt, worker, worker_name, started_at, ended_at, exit_code, error)
    SELECT id, ended_runs + 1, worker, worker_name,
        coalesce(:started_at, CASE WHEN state = {STOPPING} THEN state_at - running_s ELSE state_at END),
        :now, CAST(:exit_code AS integer), CAST(:error AS text)
    FROM jobs WHERE id = :job"""
_OLD_ATTEMPTS = "job = :job AND attempt BETWEEN 2 AND :last AND size > 0"
_ADD_CHUNK = """INSERT INTO outputs (job, attempt, start, stop, size, text)
    VALUES (:job, :attempt, :start, :stop, :size, :text)"""


class UnsuccessfulRun(Struct):
    job: int
    attempt: int
    running_s: float | None
    exit_code: int | None
    error: str


class Printed(Struct):
    """Takes the place of whatever is stored from its first chunk on."""

    job: int
    attempt: int
    chunks: list[Chunk]


def add_runs(tx: Transaction, runs: Sequence[UnsuccessfulRun]) -> None:
    """Before their jobs' rows change. The caller then raises `ended_runs`."""
    rows = [
        {
            "job": run.job,
            "started_at": None if run.running_s is None else tx.now - run.running_s,
            "now": tx.now,
            "exit_code": run.exit_code,
            "error": tx.storable(run.error),
        }
        for run in runs
    ]
    tx.run_each(_ADD_RUN, rows)
    # A job that keeps asking for a retry has no last attempt.
    many = [{"job": run.job, "last": run.attempt - MOST_RUNS} for run in runs if run.attempt > MOST_RUNS]
    for table in ("runs", "outputs"):
        tx.run_each(f"DELETE FROM {table} WHERE job = :job AND attempt <= :last", many)
    old = [{"job": run.job, "last": run.attempt - _ATTEMPTS_WITH_OUTPUT} for run in runs]
    old = [each for each in old if each["last"] > 1]
    # The last chunk stays, empty, to say how much was left out.
    end = "SELECT max(stop) FROM outputs AS own WHERE own.job = :job AND own.attempt = outputs.attempt"
    tx.run_each(f"DELETE FROM outputs WHERE {_OLD_ATTEMPTS} AND stop < ({end})", old)
    tx.run_each(f"UPDATE outputs SET start = stop, size = 0, text = '' WHERE {_OLD_ATTEMPTS}", old)


def save_output(tx: Transaction, outputs: Sequence[Printed]) -> None:
    outputs = [each for each in outputs if each.chunks]
    starts = [{"job": each.job, "attempt": each.attempt, "start": each.chunks[0].start} for each in outputs]
    tx.run_each(f"DELETE {OF_ATTEMPT} AND stop > :start", starts)
    rows = [
        {"job": each.job, "attempt": each.attempt, "start": chunk.start, "stop": chunk.stop}
        | {"size": len(chunk.text), "text": tx.storable(chunk.text)}
        for each in outputs
        for chunk in each.chunks
    ]
    tx.run_each(_ADD_CHUNK, rows)
    for each in outputs:
        if each.chunks[-1].stop > KEPT_START + KEPT_END:
            _drop_middle(tx, each)


def hand_over_runs(tx: Transaction, job: int, to: int) -> None:
    """They follow those that the other job has had."""
    earlier = "(SELECT ended_runs FROM jobs WHERE id = :to)"
    for table in ("runs", "outputs"):
        tx.run(
            f"UPDATE {table} SET job = :to, attempt = attempt + {earlier} WHERE job = :job", job=job, to=to
        )
    sql = """UPDATE jobs SET ended_runs = ended_runs + (SELECT ended_runs FROM jobs WHERE id = :job)
        WHERE id = :to"""
    tx.run(sql, job=job, to=to)


def _drop_middle(tx: Transaction, printed: Printed) -> None:
    """By the size of the text, so that a progress bar, which comes to little, pushes out nothing."""
    attempt = {"job": printed.job, "attempt": printed.attempt, "first": KEPT_START}
    kept = 0
    sql = f"SELECT start, size {OF_ATTEMPT} AND start >= :first ORDER BY start DESC"
    for start, size in tx.rows(sql, **attempt):
        if kept >= KEPT_END:
            tx.run(f"DELETE {OF_ATTEMPT} AND start BETWEEN :first AND :last", last=start, **attempt)
            return
        kept += max(size, _LEAST_CHUNK_SIZE)
