"""Deletes what has outlived its use, in steps short enough that workers never notice."""

from msgspec import Struct

from qtop.config import EngineSettings
from qtop.stores.database import Operations, Transaction, writes
from qtop.stores.history.periods import HOUR, KEPT_S, MINUTE
from qtop.stores.history.run_times import slow_from_s
from qtop.stores.read.job import OF_ATTEMPT
from qtop.stores.read.lanes import oldest_by_lane
from qtop.stores.records import JobOptions
from qtop.stores.states import CANCELLED, DEAD, MERGED, PROCESSED, SAMPLED
from qtop.stores.write.transitions import IdSet, LockedJob, delete, lock_oldest

_STEP = 2000
_MOST_EVENTS = 1_000_000
MOST_OUTPUT = 1024**3
_KEPT_PAST_THAT = 16 * 1024
_ATTEMPTS_PER_STEP = 100
_IS_EMPTY = "scheduled = 0 AND pending = 0 AND processing = 0 AND failed = 0 AND dead = 0"
_LAST_SAMPLE = f"""SELECT max(state_at) FROM jobs INDEXED BY jobs_in_order
    WHERE state = {SAMPLED} AND lane = :lane"""


class OutputWalk(Struct):
    """How far a walk through all output has come, from the newest job back."""

    job: int = 2**62
    attempt: int = 0
    size: int = 0


class Retention(Operations):
    @writes(durable=False)
    def limit_output(self, tx: Transaction, walk: OutputWalk) -> OutputWalk | None:
        """One step. Past the store's allowance, an attempt keeps only its end. None when it is done."""
        sql = """SELECT job, attempt, sum(size), max(stop) FROM outputs
            WHERE (job, attempt) < (:job, :attempt)
            GROUP BY job, attempt ORDER BY job DESC, attempt DESC LIMIT :limit"""
        attempts = tx.rows(sql, job=walk.job, attempt=walk.attempt, limit=_ATTEMPTS_PER_STEP)
        for job, attempt, size, stop in attempts:
            walk = OutputWalk(job, attempt, walk.size + size)
            if walk.size > MOST_OUTPUT and size > 2 * _KEPT_PAST_THAT:
                sql = f"DELETE {OF_ATTEMPT} AND stop < :kept"
                tx.run(sql, job=job, attempt=attempt, kept=stop - _KEPT_PAST_THAT)
        return walk if attempts else None

    @writes(durable=False)
    def purge_jobs(self, tx: Transaction, settings: EngineSettings) -> bool:
        """One step. True if there may be more."""
        room = _STEP
        for state in (PROCESSED, CANCELLED, SAMPLED, DEAD):
            old: list[LockedJob] = []
            for lane, oldest in oldest_by_lane(tx, state).items():
                options = tx.options(lane)
                if room and oldest <= (before := tx.now - _keep_s(state, options, settings)):
                    jobs = lock_oldest(tx, state, lane, before, room)
                    room -= len(jobs)
                    is_default = options.keep is None and settings.keep_processed is None
                    keeps_samples = (
                        state == PROCESSED and is_default and options.kind != "command" and not options.cron
                    )
                    old += _without_samples(tx, jobs) if jobs and keeps_samples else jobs
            delete(tx, old)
        return not room

    @writes(durable=False)
    def purge_records(self, tx: Transaction) -> bool:
        """One step over old events, spent counters and pointers to jobs that are gone."""
        tx.run(f"DELETE FROM counters WHERE bucket = 0 AND cause > 0 AND shard = 0 AND {_IS_EMPTY}")
        old = "at < :before", "id <= (SELECT max(id) FROM events) - :most"
        limits = {"before": tx.now - KEPT_S[HOUR], "most": _MOST_EVENTS, "limit": _STEP}
        deleted = [
            tx.run(
                f"DELETE FROM events WHERE id IN (SELECT id FROM events WHERE {each} LIMIT :limit)", **limits
            )
            for each in old
        ]
        sql = f"""DELETE FROM jobs WHERE id IN (SELECT id FROM jobs AS pointer INDEXED BY jobs_in_order
            WHERE state = {MERGED} AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = pointer.merged_into)
            LIMIT :limit)"""
        return _STEP in (*deleted, tx.run(sql, limit=_STEP))

    @writes(durable=False)
    def take_vacuum_turn(self, tx: Transaction, every_s: float) -> bool:
        """True for one supervisor in each period."""
        sql = """UPDATE meta SET vacuumed_at = :now
            WHERE vacuumed_at <= :now - :every_s OR vacuumed_at > :now + :every_s"""
        return bool(tx.run(sql, now=tx.now, every_s=every_s))


def _keep_s(state: int, options: JobOptions, settings: EngineSettings) -> float:
    if state == DEAD:
        return float("inf") if settings.keep_dead is None else settings.keep_dead
    return KEPT_S[MINUTE] if state == SAMPLED else options.keep_s(settings.keep_processed)


def _without_samples(tx: Transaction, jobs: list[LockedJob]) -> list[LockedJob]:
    """Sets aside one job a minute that had failed or was slow, or an incident would leave nothing to read."""
    lane, chosen = jobs[0].lane, IdSet([job.id for job in jobs])
    sql = f"""SELECT id, state_at FROM jobs WHERE {chosen.condition}
        AND (ended_runs > 0 OR running_s >= :slow_s) ORDER BY state_at"""
    if not (notable := tx.rows(sql, slow_s=slow_from_s(tx, tx.options(lane)), **chosen.parameters)):
        return jobs
    samples, last_at = set(), tx.values(_LAST_SAMPLE, lane=lane)[0] or 0
    for job_id, ended_at in notable:
        if abs(ended_at - last_at) >= MINUTE:
            samples.add(job_id)
            last_at = ended_at
    tx.run(f"UPDATE jobs SET state = {SAMPLED} WHERE id = ANY(:ids)", ids=list(samples))
    return [job for job in jobs if job.id not in samples]
