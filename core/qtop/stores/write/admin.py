"""What operators do. Each logs its change in the same transaction, and returns how many it changed."""

from collections.abc import Sequence

from qtop.actions import ACTIONS
from qtop.stores.database import Operations, Transaction, writes
from qtop.stores.records import LogEntry
from qtop.stores.states import CANCELLED, FAILED, MERGED, PROCESSING, STOPPING, stored_states
from qtop.stores.write.declarations import remove_undeclared
from qtop.stores.write.schedules import advance_schedules
from qtop.stores.write.transitions import LockedJob, count_moved, delete, lock_jobs, make_pending, move
from qtop.text import plural

_IDS_LOGGED = 10


class Admin(Operations):
    @writes(durable=True)
    def retry(self, tx: Transaction, ids: list[int], actor: str) -> int:
        """A failed job goes on with the attempts it has left; a dead or cancelled one gets them all anew."""
        jobs = _eligible(tx, ids, "retry", actor)
        attempts = f"attempts = CASE WHEN state = {FAILED} THEN attempts ELSE 0 END"
        make_pending(tx, jobs, "state_at = :now", attempts)
        return len(jobs)

    @writes(durable=True)
    def run_now(self, tx: Transaction, ids: list[int], actor: str) -> int:
        jobs = _eligible(tx, ids, "run_now", actor)
        make_pending(tx, jobs, "state_at = CASE WHEN state_at < :now THEN state_at ELSE :now END")
        advance_schedules(tx)
        return len(jobs)

    @writes(durable=True)
    def cancel(self, tx: Transaction, ids: list[int], actor: str) -> int:
        jobs = _eligible(tx, ids, "cancel", actor)
        waiting = [job for job in jobs if job.state != PROCESSING]
        move(tx, waiting, CANCELLED, "state_at = :now", "ended_at = :now")
        # A running job stays with its worker, and keeps its lock, until its supervisor has stopped it.
        running = [job for job in jobs if job.state == PROCESSING]
        count_moved(tx, running, STOPPING)
        sql = f"""UPDATE jobs SET state = {STOPPING}, cause = NULL, running_s = :now - state_at,
            state_at = :now, ended_at = :now WHERE id = ANY(:ids)"""
        tx.run(sql, now=tx.now, ids=[job.id for job in running])
        advance_schedules(tx)
        tx.wakes_workers = True
        return len(jobs)

    @writes(durable=True)
    def discard(self, tx: Transaction, ids: list[int], actor: str, action: str = "discard") -> int:
        """Also for `unqueue`, which differs only in the states that it applies to."""
        jobs = _eligible(tx, ids, action, actor)
        delete(tx, jobs)
        remove_undeclared(tx, [job.id for job in jobs if tx.options(job.lane).cron])
        advance_schedules(tx)
        return len(jobs)

    @writes(durable=True)
    def pause(self, tx: Transaction, queues: Sequence[str], actor: str) -> int:
        sql = "INSERT INTO pauses (queue, actor, at) VALUES (:queue, :actor, :now) ON CONFLICT DO NOTHING"
        paused = [queue for queue in queues if tx.run(sql, queue=queue, actor=tx.storable(actor), now=tx.now)]
        for queue in paused:
            tx.log(LogEntry(actor, "pause", f"queue {queue}"))
        return len(paused)

    @writes(durable=True)
    def resume(self, tx: Transaction, queues: Sequence[str], actor: str) -> int:
        resumed = tx.values(
            "DELETE FROM pauses WHERE queue = ANY(:queues) RETURNING queue", queues=list(queues)
        )
        for queue in resumed:
            tx.log(LogEntry(actor, "resume", f"queue {queue}"))
        tx.wakes_workers = True
        return len(resumed)

    @writes(durable=True)
    def unregister(self, tx: Transaction, workers: Sequence[str], actor: str) -> int:
        """Only hides the row: its last beat still says when its jobs become orphans."""
        sql = "UPDATE workers SET hidden = TRUE WHERE id = ANY(:ids) AND NOT hidden RETURNING id, name"
        hidden = tx.rows(sql, ids=[tx.storable(worker) for worker in workers])
        for worker, name in hidden:
            tx.log(LogEntry(actor, "unregister", f"worker {name} ({worker})"))
        return len(hidden)

    @writes(durable=False)
    def log(self, tx: Transaction, entry: LogEntry) -> None:
        tx.log(entry)


def _eligible(tx: Transaction, ids: list[int], action: str, actor: str) -> list[LockedJob]:
    """Locks and logs the jobs that the action applies to. A merged job stands for the one it merged into."""
    found = lock_jobs(tx, ids)
    while any(job.state == MERGED for job in found):
        found = lock_jobs(tx, [job.merged_into or job.id for job in found])
    states = set(stored_states(ACTIONS[action].states)) - {STOPPING}  # It shows as cancelled, but still runs.
    jobs = [job for job in found if job.state in states]
    if jobs:
        listed = ", ".join(str(job.id) for job in jobs[:_IDS_LOGGED])
        more = f" … {jobs[-1].id}" if len(jobs) > _IDS_LOGGED else ""
        only = None if jobs[1:] else jobs[0].id
        tx.log(LogEntry(actor, action, f"{plural(len(jobs), 'job')}: {listed}{more}", job=only))
    return jobs
