"""Registers workers, supervisors and their tasks, and finds those that have gone silent."""

from collections.abc import Sequence

import msgspec

from qtop.model import WorkerReport
from qtop.stores.database import Operations, Transaction, columns, reads, writes
from qtop.stores.history.alerts import Trouble, open_span
from qtop.stores.history.recorder import end_turn
from qtop.stores.read.capacity import SILENCE
from qtop.stores.records import (
    LogEntry,
    SupervisorRegistration,
    SupervisorStatus,
    TaskSpec,
    WorkerRegistration,
    WorkerStatus,
    implementations,
)
from qtop.stores.states import IS_HELD
from qtop.text import timestamp

_HOLDERS = f"SELECT worker FROM jobs INDEXED BY jobs_in_order WHERE {IS_HELD} AND worker IS NOT NULL"
_BEAT = "boot_id = :boot_id, last_beat = :clock, last_beat_at = :now"
_WORKER_BEAT = f"""hidden = FALSE, {_BEAT},
    first_beat = CASE WHEN workers.boot_id = :boot_id THEN workers.first_beat ELSE :clock END"""
_REGISTER_WORKER = f"""INSERT INTO workers (id, name, queues, hostname, pid, supervisor, concurrency,
        takes_work, active_jobs, processed, failed, heartbeat, stale_after, orphan_after, registered_at,
        boot_id, first_beat, last_beat, last_beat_at)
    VALUES (:id, :name, :queues, :hostname, :pid, :supervisor, :concurrency,
        :takes_work, :count, :count, :count, :heartbeat, :stale_after, :orphan_after, :registered_at,
        :boot_id, :clock, :clock, :now)
    ON CONFLICT (id) DO UPDATE SET queues = :queues, concurrency = :concurrency, takes_work = :takes_work,
        heartbeat = :heartbeat, stale_after = :stale_after, orphan_after = :orphan_after, {_WORKER_BEAT}"""
_REGISTER_SUPERVISOR = f"""INSERT INTO supervisors (id, name, hostname, max_workers, lifetime, orphan_after,
        tasks, concurrency, schedules, schedules_since, load_fault, boot_id, last_beat, last_beat_at)
    VALUES (:id, :name, :hostname, :max_workers, :lifetime, :orphan_after,
        :tasks, :concurrency, :schedules, :now, :load_fault, :boot_id, :clock, :now)
    ON CONFLICT (id) DO UPDATE SET max_workers = :max_workers, lifetime = :lifetime,
        orphan_after = :orphan_after, tasks = :tasks, load_fault = :load_fault, is_lost = FALSE, {_BEAT},
        concurrency = :concurrency, schedules = :schedules,
        schedules_since = CASE WHEN supervisors.schedules = :schedules
            THEN supervisors.schedules_since ELSE :now END"""
_WORKER_STATUS = f"SELECT {columns(WorkerStatus, silent_s=SILENCE)} FROM workers"


class Workers(Operations):
    @writes(durable=False)
    def beat(
        self,
        tx: Transaction,
        workers: Sequence[WorkerRegistration],
        departed: Sequence[str] = (),
        supervisor: str | None = None,
    ) -> bool:
        """Register or refresh workers. The departed go in the same step, so a handover shows no gap.

        False if the supervisor has no row: it has yet to publish, or was dropped after a long silence.
        """
        _register(tx, workers)
        if departed:
            _remove(tx, list(departed))
        sql = f"UPDATE supervisors SET is_lost = FALSE, {_BEAT} WHERE id = :id"
        return bool(tx.run(sql, id=supervisor, **tx.clocks))

    @writes(durable=False)
    def beat_for_consumer(
        self, tx: Transaction, report: WorkerReport, registration: WorkerRegistration | None
    ) -> bool:
        """For a consumer that no supervisor runs. False if the id is unknown, or is a supervised worker's."""
        if tx.rows("SELECT 1 FROM workers WHERE id = :id AND supervisor IS NOT NULL", id=report.id):
            return False
        _register(tx, [registration] if registration else [])
        sql = f"""UPDATE workers SET {_WORKER_BEAT}, active_jobs = coalesce(:active_jobs, active_jobs),
            processed = coalesce(:processed, processed), failed = coalesce(:failed, failed) WHERE id = :id"""
        counts = {"active_jobs": report.active_jobs, "processed": report.processed, "failed": report.failed}
        return bool(tx.run(sql, id=report.id, **counts, **tx.clocks))

    @writes(durable=False)
    def publish(self, tx: Transaction, supervisor: SupervisorRegistration) -> None:
        """Register a supervisor, and its tasks for producers that request them by name."""
        row = msgspec.structs.asdict(supervisor) | {"tasks": _json(implementations(supervisor.tasks))}
        row["schedules"] = _json(supervisor.schedules)
        row["load_fault"] = supervisor.load_fault and tx.storable(supervisor.load_fault)
        tx.run(_REGISTER_SUPERVISOR, **row, **tx.clocks)
        # Tasks outlast their supervisor, until one of the same name and host starts without them.
        publisher = f"{supervisor.hostname}:{supervisor.name}"
        sql = "SELECT tasks FROM supervisors WHERE id IN (SELECT supervisor FROM workers)"
        still_known = {name for tasks in tx.values(sql) for name in msgspec.json.decode(tasks)}
        sql = "DELETE FROM tasks WHERE publisher = :publisher AND NOT name = ANY(:kept)"
        tx.run(sql, publisher=publisher, kept=sorted(still_known))
        sql = """INSERT INTO tasks (name, spec, publisher) VALUES (:name, :spec, :publisher)
            ON CONFLICT (name) DO UPDATE SET spec = :spec, publisher = :publisher"""
        specs = sorted(supervisor.tasks, key=lambda spec: spec.options.task)
        tx.run_each(sql, [{"name": s.options.task, "spec": _json(s), "publisher": publisher} for s in specs])

    @reads
    def published_tasks(self, tx: Transaction) -> dict[str, TaskSpec]:
        rows = tx.rows("SELECT name, spec FROM tasks")
        return {name: msgspec.json.decode(spec, type=TaskSpec) for name, spec in rows}

    @reads
    def silent_holders(self, tx: Transaction) -> list[WorkerStatus]:
        """Workers that have not beaten for their `orphan_after`, and still hold jobs."""
        sql = f"{_WORKER_STATUS} WHERE id IN ({_HOLDERS}) AND {SILENCE} > orphan_after"
        return tx.fetch(WorkerStatus, sql, **tx.clocks)

    @reads
    def of_supervisor(self, tx: Transaction, supervisor: str) -> list[WorkerStatus]:
        return tx.fetch(WorkerStatus, f"{_WORKER_STATUS} WHERE supervisor = :id", id=supervisor, **tx.clocks)

    @reads
    def supervisors(self, tx: Transaction) -> list[SupervisorStatus]:
        sql = f"SELECT {columns(SupervisorStatus, silent_s=SILENCE)} FROM supervisors"
        return tx.fetch(SupervisorStatus, sql, **tx.clocks)

    @writes(durable=False)
    def mark_lost(self, tx: Transaction, supervisor: SupervisorStatus, entry: LogEntry) -> bool:
        """Logs the loss once, however many supervisors notice it. True for the one that did."""
        sql = "UPDATE supervisors SET is_lost = TRUE WHERE id = :id AND NOT is_lost"
        if is_first := bool(tx.run(sql, id=supervisor.id)):
            tx.log(entry)
            open_span(tx, Trouble.of_lost(supervisor))
        return is_first

    @writes(durable=False)
    def remove_supervisor(self, tx: Transaction, supervisor: str) -> None:
        _remove(tx, tx.values("SELECT id FROM workers WHERE supervisor = :id", id=supervisor))
        tx.run("DELETE FROM supervisors WHERE id = :id", id=supervisor)
        end_turn(tx, supervisor)

    @writes(durable=False)
    def drop_silent(self, tx: Transaction, after_s: float) -> None:
        sql = f"""DELETE FROM workers WHERE {SILENCE} > :after_s AND {SILENCE} > stale_after
            AND id NOT IN ({_HOLDERS})"""
        tx.run(sql, after_s=after_s, **tx.clocks)
        sql = f"""DELETE FROM supervisors WHERE is_lost AND {SILENCE} > :after_s
            AND id NOT IN (SELECT supervisor FROM workers WHERE supervisor IS NOT NULL)"""
        tx.run(sql, after_s=after_s, **tx.clocks)


def _register(tx: Transaction, workers: Sequence[WorkerRegistration]) -> None:
    registered_at = timestamp(tx.now)
    rows = [
        msgspec.structs.asdict(worker)
        | tx.clocks
        | {
            "name": tx.storable(worker.name),
            "hostname": worker.hostname and tx.storable(worker.hostname),
            "queues": _json(worker.queues),
            "registered_at": registered_at,
            "count": 0 if worker.supervisor else None,  # An outside consumer's are unknown until it says.
        }
        for worker in sorted(workers, key=lambda worker: worker.id)
    ]
    tx.run_each(_REGISTER_WORKER, rows)


def _remove(tx: Transaction, workers: list[str]) -> None:
    # One that still holds jobs is only hidden, or they would never count as orphans.
    tx.run("UPDATE workers SET hidden = TRUE WHERE id = ANY(:ids)", ids=workers)
    tx.run(f"DELETE FROM workers WHERE id = ANY(:ids) AND id NOT IN ({_HOLDERS})", ids=workers)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
