"""Gives each schedule exactly one job that has yet to start: its next run.

Whichever transaction starts, cancels, merges or deletes that job adds the following one. So no crash can
fall between the two, and no ticks pile up while a job waits.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from qtop.stores.database import Transaction, columns
from qtop.stores.records import LogEntry, NewJobs, Schedule
from qtop.stores.states import UNSTARTED
from qtop.stores.write.enqueue import add_for
from qtop.stores.write.transitions import LockedJob, delete, lock_jobs

# As in Debian's cron, a clock that goes back further than this was corrected, and the new time holds.
_CORRECTION_S = 3 * 3600
_WILDCARD_CORRECTION_S = 300
_HAS_NO_JOB = f"NOT EXISTS (SELECT 1 FROM jobs WHERE id = schedules.job AND state + 0 IN {UNSTARTED})"


class ScheduleRow(Struct):
    task: str
    definition: str
    publishers: str
    declared_at: float
    job: int
    due_at: float
    planned_at: float

    @property
    def schedule(self) -> Schedule:
        return msgspec.json.decode(self.definition, type=Schedule)


SELECT_SCHEDULES = f"SELECT {columns(ScheduleRow)} FROM schedules"


def advance_schedules(tx: Transaction, *, after_expiry: bool = False) -> None:
    """The last step of any operation that may have taken a schedule's job."""
    if tasks := {options.task for options in map(tx.options, tx.counters.lanes()) if options.cron}:
        replace_missing_jobs(tx, tasks, after_expiry=after_expiry)


def without_job(tx: Transaction) -> list[str]:
    """Only a change by hand leaves a schedule so."""
    return tx.values(f"SELECT task FROM schedules WHERE {_HAS_NO_JOB}")


def replace_missing_jobs(tx: Transaction, tasks: Iterable[str], *, after_expiry: bool = False) -> None:
    # Two statements, so that the second sees any job that was added while the first waited.
    sql = "SELECT task FROM schedules WHERE task = ANY(:tasks) ORDER BY task FOR UPDATE"
    locked = tx.values(sql, tasks=list(tasks))
    sql = f"{SELECT_SCHEDULES} WHERE task = ANY(:tasks) AND {_HAS_NO_JOB}"
    for row in tx.fetch(ScheduleRow, sql, tasks=locked) if locked else ():
        schedule = row.schedule
        # A later tick may still be within its time.
        leeway_s = (schedule.options.expires or 0) if after_expiry else 0
        plan_run(tx, schedule, after=max(row.due_at, tx.now - leeway_s))
        sql = "UPDATE schedules SET missed_at = :at WHERE task = :task"
        tx.run(sql, at=tx.now if after_expiry else None, task=row.task)


def plan_run(tx: Transaction, schedule: Schedule, *, after: float) -> None:
    from qtop.cron import next_tick

    try:
        due_at = next_tick(schedule.options.cron or "", schedule.timezone, after)
    except LookupError:
        return  # This host lacks that time zone. The one that declared it finds the job missing, and adds it.
    lock_keys = [schedule.lock_key] if schedule.lock_key else None
    job = add_for(
        tx, NewJobs(schedule.options, ["[]"], due_at=due_at, lock_keys=lock_keys, is_tick=True), "schedule"
    )
    sql = "UPDATE schedules SET job = :job, due_at = :due_at, planned_at = :now WHERE task = :task"
    tx.run(sql, job=job, due_at=due_at, now=tx.now, task=schedule.options.task)


def lock_schedule(tx: Transaction, seen: ScheduleRow) -> tuple[ScheduleRow, LockedJob | None] | None:
    """With its waiting job, which is locked first, as a claim does."""
    lock_jobs(tx, [seen.job])
    for row in tx.fetch(ScheduleRow, f"{SELECT_SCHEDULES} WHERE task = :task FOR UPDATE", task=seen.task):
        return row, next((job for job in lock_jobs(tx, [row.job]) if job.state in UNSTARTED), None)
    return None


def withdraw(tx: Transaction, job: LockedJob | None) -> None:
    """A job that other requests have merged into stays, for them."""
    if job and not job.merged:
        delete(tx, [job])


def planned_by_a_wrong_clock(tx: Transaction) -> list[ScheduleRow]:
    sql = f"{SELECT_SCHEDULES} WHERE planned_at > :now + {_WILDCARD_CORRECTION_S}"
    return [row for row in tx.fetch(ScheduleRow, sql, now=tx.now) if _is_from_the_future(row, tx.now)]


def plan_anew(tx: Transaction, seen: ScheduleRow) -> None:
    """Or a clock that was a year ahead for a moment would stop the schedule for a year."""
    if (locked := lock_schedule(tx, seen)) and _is_from_the_future(locked[0], tx.now):
        row, job = locked
        withdraw(tx, job)
        plan_run(tx, row.schedule, after=tx.now)
        tx.log(LogEntry("qtop", "schedule", f"{row.task}: planned anew, as the clock went back", "warning"))


def _is_from_the_future(row: ScheduleRow, now: float) -> bool:
    from qtop.cron import has_fixed_time

    is_fixed = has_fixed_time(row.schedule.options.cron or "")
    return row.planned_at > now + (_CORRECTION_S if is_fixed else _WILDCARD_CORRECTION_S)
