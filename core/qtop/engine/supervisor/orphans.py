"""Notices other supervisors that have died, and takes back their workers' jobs."""

import os
from typing import Literal

from qtop.engine.processes import Termination, belongs_to
from qtop.engine.supervisor import retry_policy
from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import Duty
from qtop.engine.supervisor.heartbeats import Heartbeats
from qtop.engine.supervisor.locks import LockFolder
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.pool import Pool
from qtop.stores import Store
from qtop.stores.records import HeldJob, LogEntry, SupervisorStatus, WorkerStatus
from qtop.text import duration, plural

_WHILE_ENDING_S = 0.1
_LONGEST_STORE_CALL_S = 30  # During one, a supervisor can do nothing else. Each host that it tries takes 5 s.

Processes = Literal["running", "ending", "gone", "unknown"]


class OrphanRescue(Duty):
    """Each supervisor holds a lock file named for its id, as does its watchdog until its workers are gone.

    On the same host, that tells for certain whether its jobs still run. Elsewhere there is only silence.
    """

    def __init__(
        self,
        store: Store,
        pool: Pool,
        dispatcher: Dispatcher,
        heartbeats: Heartbeats,
        locks: LockFolder,
        *,
        supervisor_id: str,
        name: str,
    ) -> None:
        super().__init__()
        self.sees_orphans = True  # Until it has looked.
        self._store, self._pool, self._dispatcher, self._heartbeats = store, pool, dispatcher, heartbeats
        self._locks, self._id, self._name = locks, supervisor_id, name
        self._terminations: dict[str, Termination] = {}  # By worker.

    def run(self, now: float) -> float:
        for supervisor in self._store.workers.supervisors():
            if supervisor.id != self._id:
                self._check(supervisor)
        own = {worker.id for worker in self._pool.workers}
        silent = [worker for worker in self._store.workers.silent_holders() if worker.id not in own]
        self.sees_orphans = bool(silent or self._terminations)
        for worker in silent:
            if self._has_had_time_to_beat(worker.heartbeat):
                self._take_back(worker, f"no heartbeat for {duration(worker.silent_s)}")
        self._terminations = {
            worker: each for worker, each in self._terminations.items() if not each.is_complete()
        }
        return _WHILE_ENDING_S if self._terminations else self._pool.settings.heartbeat

    def _check(self, supervisor: SupervisorStatus) -> None:
        is_predecessor = (supervisor.name, supervisor.hostname) == (self._name, os.uname().nodename)
        lock = self._locks.state_of(supervisor.id) if is_predecessor else "unknown"
        is_silent = supervisor.silent_s > supervisor.orphan_after
        if lock == "released":
            reason = "it crashed or was killed"
        elif is_silent and self._has_had_time_to_beat(self._pool.settings.heartbeat):
            reason = "it crashed, froze or was cut off"
        else:
            return
        if not supervisor.is_lost:
            message = (
                f"supervisor {supervisor.name} ({supervisor.id}): {reason}; "
                f"its last heartbeat was {duration(supervisor.silent_s)} ago"
            )
            if self._store.workers.mark_lost(supervisor, LogEntry(self._name, "crash", message, "critical")):
                log.warning("Lost %s", message)
        # Only its successor clears its rows. Until there is one, they are the sign that it is missing.
        if is_predecessor and lock != "held":
            workers = self._store.workers.of_supervisor(supervisor.id)
            are_clear = [self._take_back(worker, "its supervisor died") for worker in workers]
            if all(are_clear):
                self._store.workers.remove_supervisor(supervisor.id)

    def _has_had_time_to_beat(self, heartbeat: float) -> bool:
        """After a stall of the store or of this host, everyone seems silent."""
        return self._heartbeats.beating_for_s >= 2 * heartbeat + 1

    def _take_back(self, worker: WorkerStatus, reason: str) -> bool:
        """False if some of its jobs must wait."""
        held = self._store.dispatch.held_by([worker.id])
        processes = self._processes_of(worker, held)
        free = [job for job in held if _may_take(job, worker, processes)]
        if reports := retry_policy.abandoned(free, reason, is_crowded=worker.concurrency > 1):
            message = f"worker {worker.name} ({worker.id}): {reason}; took back {plural(len(free), 'job')}"
            only_job = None if free[1:] else free[0].id
            reports[0].log.append(LogEntry(self._name, "lost", message, "warning", only_job))
            self._dispatcher.add_follow_ups(reports)
            if not self._store.dispatch.reclaim(worker, reports):
                return False
            log.warning("Lost %s", message)
            self._dispatcher.request()
        return len(free) == len(held) and processes != "ending"

    def _processes_of(self, worker: WorkerStatus, held: list[HeldJob]) -> Processes:
        lock = self._locks.state_of(worker.supervisor or "")
        if lock != "released":
            return "unknown" if lock == "unknown" or worker.supervisor == self._id else "running"
        # The watchdog may have been killed along with its supervisor.
        if worker.id not in self._terminations and worker.pid and belongs_to(worker.pid, worker.id):
            kill_after = max((job.options.kill_after for job in held), default=self._pool.settings.kill_after)
            self._terminations[worker.id] = Termination(worker.pid, kill_after)
        return "ending" if worker.id in self._terminations else "gone"


def _may_take(job: HeldJob, worker: WorkerStatus, processes: Processes) -> bool:
    if processes in ("gone", "ending") or not job.options.is_exclusive:
        return processes != "ending"
    # A supervisor that is cut off stops such a job itself, after `orphan_after`. Allow it the time.
    stopped_after_s = worker.orphan_after + _LONGEST_STORE_CALL_S + job.options.kill_after
    return processes == "unknown" and worker.silent_s > stopped_after_s
