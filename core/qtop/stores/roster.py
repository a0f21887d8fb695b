"""Which workers and supervisors there are, and what they can run."""

from collections.abc import Sequence

import msgspec

from qtop.model import Worker, WorkerReport
from qtop.stores.database import Operations, Transaction, reads, storable, writes
from qtop.stores.phases import RESERVED, STOPPING
from qtop.stores.records import Crew, Enrolment, Silent, TaskSpec
from qtop.text import timestamp

# Takes the boot, tick and wall time as $1 to $3. A beat from before a reboot is at least as old as the boot.
SILENCE = "(CASE WHEN boot = $1 THEN greatest(0, $2 - tick) ELSE greatest($2, $3 - seen) END)"

_HOLDERS = f"SELECT worker FROM jobs INDEXED BY jobs_in_order WHERE state BETWEEN {RESERVED} AND {STOPPING}"

_BEAT = """INSERT INTO workers (id, name, queues, hostname, pid, supervisor, concurrency, takes_work,
        heartbeat, stale_after, orphan_after, registered_at, boot, born, tick, seen)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $14, $15)
    ON CONFLICT (id) DO UPDATE SET queues = excluded.queues, concurrency = excluded.concurrency,
        takes_work = excluded.takes_work, heartbeat = excluded.heartbeat, stale_after = excluded.stale_after,
        orphan_after = excluded.orphan_after, hidden = FALSE, boot = excluded.boot,
        born = CASE WHEN workers.boot = excluded.boot THEN workers.born ELSE excluded.born END,
        tick = excluded.tick, seen = excluded.seen"""


class Roster(Operations):
    @writes(durable=False)
    def beat(self, tx: Transaction, workers: Sequence[Enrolment], departed: Sequence[str] = ()) -> None:
        """Register or refresh workers. The departed go in the same step, so a handover shows no gap."""
        _beat(tx, workers)
        if departed:
            # One that still holds jobs must stay, or they would never count as orphans.
            tx.run("UPDATE workers SET hidden = TRUE WHERE id = ANY($1)", list(departed))
            tx.run(f"DELETE FROM workers WHERE id = ANY($1) AND id NOT IN ({_HOLDERS})", list(departed))

    @writes(durable=False)
    def hear_outsider(self, tx: Transaction, report: WorkerReport, enrolment: Enrolment | None) -> bool:
        """A beat, or with `enrolment` a registration, by a consumer that no supervisor runs."""
        if tx.rows("SELECT 1 FROM workers WHERE id = $1 AND supervisor IS NOT NULL", report.id):
            return False
        _beat(tx, [enrolment] if enrolment else [])
        sql = """UPDATE workers SET born = CASE WHEN boot = $1 THEN born ELSE $2 END, boot = $1, tick = $2,
                seen = $3, hidden = FALSE, active = coalesce($4, active),
                processed = coalesce($5, processed), failed = coalesce($6, failed)
            WHERE id = $7"""
        counts = report.active_jobs, report.processed, report.failed
        return bool(tx.run(sql, tx.boot, tx.tick, tx.now, *counts, report.id))

    @writes(durable=False)
    def publish(self, tx: Transaction, crew: Crew) -> None:
        names = [spec.options.task for spec in crew.tasks]
        sql = """INSERT INTO supervisors (id, max_workers, lifetime, tasks, seen) VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (id) DO UPDATE SET max_workers = excluded.max_workers, lifetime = excluded.lifetime,
                tasks = excluded.tasks, seen = excluded.seen"""
        tx.run(sql, crew.id, crew.max_workers, crew.lifetime, _json(names), tx.now)
        sql = "SELECT tasks FROM supervisors WHERE id IN (SELECT supervisor FROM workers)"
        still_known = {name for (tasks,) in tx.rows(sql) for name in msgspec.json.decode(tasks)}
        sql = "DELETE FROM tasks WHERE publisher = $1 AND NOT name = ANY($2)"
        tx.run(sql, crew.publisher, sorted(still_known))
        sql = """INSERT INTO tasks (name, spec, publisher) VALUES ($1, $2, $3)
            ON CONFLICT (name) DO UPDATE SET spec = excluded.spec, publisher = excluded.publisher"""
        tx.run_each(sql, sorted((spec.options.task, _json(spec), crew.publisher) for spec in crew.tasks))

    @reads
    def published_tasks(self, tx: Transaction) -> dict[str, TaskSpec]:
        rows = tx.rows("SELECT name, spec FROM tasks")
        return {name: msgspec.json.decode(spec, type=TaskSpec) for name, spec in rows}

    @reads
    def silent_holders(self, tx: Transaction) -> list[Silent]:
        sql = f"""SELECT id, name, tick, {SILENCE}, heartbeat FROM workers
            WHERE id IN ({_HOLDERS}) AND {SILENCE} > orphan_after"""
        return [Silent(*row) for row in tx.rows(sql, tx.boot, tx.tick, tx.now)]

    @writes(durable=False)
    def drop_silent(self, tx: Transaction, after_s: float) -> None:
        sql = f"""DELETE FROM workers WHERE {SILENCE} > $4 AND {SILENCE} > stale_after
            AND id NOT IN ({_HOLDERS})"""
        tx.run(sql, tx.boot, tx.tick, tx.now, after_s)
        sql = """DELETE FROM supervisors WHERE seen < $1
            AND id NOT IN (SELECT supervisor FROM workers WHERE supervisor IS NOT NULL)"""
        tx.run(sql, tx.now - after_s)


def listed_workers(tx: Transaction) -> list[Worker]:
    sql = f"""SELECT id, name, queues, CASE WHEN {SILENCE} > stale_after THEN 'stale' ELSE 'active' END,
            active, processed, failed, round({SILENCE} * 10) / 10, round(({SILENCE} + tick - born) * 10) / 10,
            concurrency, hostname, pid, registered_at
        FROM workers WHERE NOT hidden ORDER BY number"""
    rows = tx.rows(sql, tx.boot, tx.tick, tx.now)
    queues = {text: tuple(msgspec.json.decode(text)) for text in {row[2] for row in rows}}
    return [Worker(row[0], row[1], queues[row[2]], *row[3:]) for row in rows]


def _beat(tx: Transaction, workers: Sequence[Enrolment]) -> None:
    clocks = timestamp(tx.now), tx.boot, tx.tick, tx.now
    rows = [
        (
            *(each.id, storable(each.name), _json(each.queues), each.hostname and storable(each.hostname)),
            *(each.pid, each.supervisor, each.concurrency, each.takes_work),
            *(each.heartbeat, each.stale_after, each.orphan_after, *clocks),
        )
        for each in sorted(workers, key=lambda each: each.id)
    ]
    tx.run_each(_BEAT, rows)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
