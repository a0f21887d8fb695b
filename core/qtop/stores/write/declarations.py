"""Makes the stored schedules those that the live supervisors declare. They differ during a deploy."""

from collections.abc import Container, Mapping

import msgspec
from msgspec import Struct

from qtop.stores.database import Operations, Transaction, reads, writes
from qtop.stores.read.capacity import SILENCE
from qtop.stores.records import LogEntry, Schedule, TaskKind
from qtop.stores.states import SCHEDULED
from qtop.stores.write import schedules
from qtop.stores.write.schedules import SELECT_SCHEDULES, ScheduleRow, lock_schedule, plan_run, withdraw
from qtop.text import cut, plural

_LIVE = f"FROM supervisors WHERE NOT is_lost AND {SILENCE} <= orphan_after"
_MOST_PUBLISHERS = 50


class Declarer(Struct):
    """The supervisor that asks."""

    id: str
    tasks: Container[str]
    names: Mapping[TaskKind, str]  # What it goes by from one start to the next, for each kind of task.


class _Declared(Struct):
    schedule: Schedule
    since: float  # When the first of the supervisors that have it took it up.
    supervisors: set[str]


class Declarations(Operations):
    @reads
    def fingerprint(self, tx: Transaction) -> list[object]:
        """It changes whenever `apply` may have something to do."""
        live = tx.rows(f"SELECT id, schedules_since {_LIVE} ORDER BY id", **tx.clocks)
        return [*live, *tx.values("SELECT count(*) FROM schedules")]

    @writes(durable=False)
    def apply(self, tx: Transaction, declarer: Declarer) -> None:
        tx.rows("SELECT 1 FROM meta FOR UPDATE")  # One supervisor at a time.
        own_since = tx.values("SELECT schedules_since FROM supervisors WHERE id = :id", id=declarer.id)
        wanted, stored = _declared(tx), tx.fetch(ScheduleRow, f"{SELECT_SCHEDULES} ORDER BY task")
        for row in stored:
            if declared := wanted.pop(row.task, None):
                if declared.schedule != row.schedule:
                    _change(tx, row, declared)
                if declarer.id in declared.supervisors:
                    _add_publisher(tx, row, declarer.names[declared.schedule.options.kind])
            elif own_since and _has_dropped(declarer, own_since[0], row, tx.now):
                _remove(tx, row)
        for declared in wanted.values():
            name = declarer.names[declared.schedule.options.kind]
            _add(tx, declared, [name] if declarer.id in declared.supervisors else [])
        if wanted:
            names = cut(", ".join(sorted(wanted)), 200)
            tx.log(LogEntry("qtop", "schedule", f"added {plural(len(wanted), 'schedule')}: {names}"))

    def repair(self) -> bool:
        """After a change by hand, or a correction of the clock. True if there was one."""
        if is_needed := self._needs_repair():
            self._repair()
        return is_needed

    @reads
    def _needs_repair(self, tx: Transaction) -> bool:
        return bool(schedules.without_job(tx) or schedules.planned_by_a_wrong_clock(tx))

    @writes(durable=False)
    def _repair(self, tx: Transaction) -> None:
        for row in schedules.planned_by_a_wrong_clock(tx):
            schedules.plan_anew(tx, row)
        schedules.replace_missing_jobs(tx, schedules.without_job(tx))


def remove_undeclared(tx: Transaction, deleted_jobs: list[int]) -> None:
    """To delete its job is how an operator ends the schedule of a host that is gone for good."""
    rows = tx.fetch(ScheduleRow, f"{SELECT_SCHEDULES} WHERE job = ANY(:ids)", ids=deleted_jobs)
    declared = _declared(tx) if rows else {}
    for row in rows:
        if row.task not in declared:
            _remove(tx, row)


def _declared(tx: Transaction) -> dict[str, _Declared]:
    """For each task, the newest definition. To restart one of several old hosts does not make theirs new."""
    found: dict[Schedule, _Declared] = {}
    sql = f"SELECT id, schedules, schedules_since {_LIVE} ORDER BY schedules_since, id"
    for supervisor, text, since in tx.rows(sql, **tx.clocks):
        for schedule in msgspec.json.decode(text, type=list[Schedule]):
            found.setdefault(schedule, _Declared(schedule, since, set())).supervisors.add(supervisor)
    # Where only the hosts' time zones differ, the first stands, so that a restart moves no run.
    by_options = {declared.schedule.options: declared for declared in reversed(found.values())}
    return {
        each.schedule.options.task: each for each in sorted(by_options.values(), key=lambda each: each.since)
    }


def _has_dropped(declarer: Declarer, since: float, row: ScheduleRow, now: float) -> bool:
    """Otherwise the schedule is another's, who may only be down: it stays, and raises `no_workers`."""
    if since <= row.declared_at <= now:
        return False
    name = declarer.names[row.schedule.options.kind]
    return row.task in declarer.tasks or name in msgspec.json.decode(row.publishers)


def _add(tx: Transaction, declared: _Declared, publishers: list[str]) -> None:
    tx.run(
        """INSERT INTO schedules (task, definition, publishers, declared_at, job, due_at, planned_at)
        VALUES (:task, :definition, :publishers, :since, 0, 0, 0)""",
        task=declared.schedule.options.task,
        definition=_json(declared.schedule),
        publishers=_json(publishers),
        since=declared.since,
    )
    plan_run(tx, declared.schedule, after=tx.now)


def _add_publisher(tx: Transaction, row: ScheduleRow, name: str) -> None:
    if name not in (names := msgspec.json.decode(row.publishers)):
        sql = "UPDATE schedules SET publishers = :names WHERE task = :task"
        tx.run(sql, names=_json([*names, name][-_MOST_PUBLISHERS:]), task=row.task)


def _change(tx: Transaction, seen: ScheduleRow, declared: _Declared) -> None:
    if (locked := lock_schedule(tx, seen)) is None:
        return
    (row, job), new = locked, declared.schedule
    sql = "UPDATE schedules SET definition = :definition, declared_at = :since WHERE task = :task"
    tx.run(sql, definition=_json(new), since=declared.since, task=row.task)
    if _timing(new) != _timing(row.schedule):
        withdraw(tx, job)
        # If the old run was overdue, the new schedule makes up for a tick that it had meanwhile.
        plan_run(tx, new, after=min(tx.now, row.due_at - 1))
        tx.log(LogEntry("qtop", "schedule", f"{row.task}: from {_timing(row.schedule)} to {_timing(new)}"))
    # One that is due already stays, unless the new workers might not take it.
    elif job and (job.state == SCHEDULED or _routing(new) != _routing(row.schedule)):
        withdraw(tx, job)
        plan_run(tx, new, after=row.due_at - 1)


def _remove(tx: Transaction, seen: ScheduleRow) -> None:
    if locked := lock_schedule(tx, seen):
        withdraw(tx, locked[1])
        tx.run("DELETE FROM schedules WHERE task = :task", task=seen.task)
        tx.log(LogEntry("qtop", "schedule", f"{seen.task}: removed {_timing(seen.schedule)}", "warning"))


def _timing(schedule: Schedule) -> str:
    return f"'{schedule.options.cron}' ({schedule.timezone or 'local time'})"


def _routing(schedule: Schedule) -> list[object]:
    return [schedule.options.queue, schedule.options.implementation]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
