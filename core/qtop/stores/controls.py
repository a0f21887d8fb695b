"""What operators do. Each change is logged in the transaction that makes it."""

from collections.abc import Sequence

from qtop.stores.database import Operations, Transaction, storable, writes
from qtop.stores.moves import Standing, locked, move, recount, remove, requeue
from qtop.stores.phases import (
    CANCELLED,
    DEAD,
    FAILED,
    MERGED,
    PENDING,
    PROCESSED,
    PROCESSING,
    RESERVED,
    STOPPING,
    TIMED,
)
from qtop.text import plural

_WAITING = (*TIMED, PENDING, RESERVED)
_IDS_LOGGED = 10


class Controls(Operations):
    @writes(durable=True)
    def retry(self, tx: Transaction, ids: list[int], actor: str) -> int:
        """A failed job goes on with the attempts it has left; a dead or cancelled one gets them all anew."""
        jobs = _chosen(tx, ids, (FAILED, DEAD, CANCELLED), actor, "retry")
        attempts = f"CASE WHEN state = {FAILED} THEN attempts ELSE 0 END"
        requeue(tx, jobs, f"at = $3, attempts = {attempts}", tx.now)
        return len(jobs)

    @writes(durable=True)
    def cancel(self, tx: Transaction, ids: list[int], actor: str) -> int:
        jobs = _chosen(tx, ids, (*_WAITING, PROCESSING), actor, "cancel")
        running = [job for job in jobs if job.phase == PROCESSING]
        move(tx, [job for job in jobs if job.phase != PROCESSING], CANCELLED, "at = $3, ended = $3", tx.now)
        recount(tx, running, STOPPING)
        sql = (
            f"UPDATE jobs SET state = {STOPPING}, running_s = $1 - at, at = $1, ended = $1 WHERE id = ANY($2)"
        )
        tx.run(sql, tx.now, [job.id for job in running])
        tx.wakes_workers = True
        return len(jobs)

    @writes(durable=True)
    def discard(self, tx: Transaction, ids: list[int], actor: str) -> int:
        jobs = _chosen(tx, ids, (*_WAITING, PROCESSED, DEAD, CANCELLED), actor, "discard")
        remove(tx, jobs)
        return len(jobs)

    @writes(durable=True)
    def unqueue(self, tx: Transaction, ids: list[int], actor: str) -> int:
        jobs = _chosen(tx, ids, _WAITING, actor, "unqueue")
        remove(tx, jobs)
        return len(jobs)

    @writes(durable=True)
    def pause(self, tx: Transaction, queues: Sequence[str], actor: str) -> None:
        sql = "INSERT INTO pauses (queue, actor, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        for queue in queues:
            if tx.run(sql, queue, storable(actor), tx.now):
                tx.note(actor, "pause", f"queue {queue}")

    @writes(durable=True)
    def resume(self, tx: Transaction, queues: Sequence[str], actor: str) -> None:
        for (queue,) in tx.rows("DELETE FROM pauses WHERE queue = ANY($1) RETURNING queue", list(queues)):
            tx.note(actor, "resume", f"queue {queue}")
        tx.wakes_workers = True

    @writes(durable=True)
    def unregister(self, tx: Transaction, workers: Sequence[str], actor: str) -> int:
        """Only hides the row: its last beat still says when its jobs become orphans."""
        sql = "UPDATE workers SET hidden = TRUE WHERE id = ANY($1) AND NOT hidden RETURNING id, name"
        hidden = tx.rows(sql, [storable(worker) for worker in workers])
        for worker, name in hidden:
            tx.note(actor, "unregister", f"worker {name} ({worker})")
        return len(hidden)

    @writes(durable=False)
    def note(self, tx: Transaction, actor: str, action: str, message: str) -> None:
        tx.note(actor, action, message)


def _chosen(
    tx: Transaction, ids: list[int], phases: tuple[int, ...], actor: str, action: str
) -> list[Standing]:
    found = locked(tx, ids)
    while pointers := [job.id for job in found if job.phase == MERGED]:
        heirs = [heir for (heir,) in tx.rows("SELECT heir FROM jobs WHERE id = ANY($1)", pointers)]
        found = locked(tx, heirs + [job.id for job in found if job.phase != MERGED])
    jobs = [job for job in found if job.phase in phases]
    if jobs:
        listed = ", ".join(str(job.id) for job in jobs[:_IDS_LOGGED])
        more = f" … {jobs[-1].id}" if len(jobs) > _IDS_LOGGED else ""
        tx.note(actor, action, f"{plural(len(jobs), 'job')}: {listed}{more}")
    return jobs
