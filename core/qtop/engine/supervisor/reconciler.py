"""Compares the jobs that the store says this supervisor's workers have with those that they do have."""

from qtop.engine.supervisor import retry_policy
from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import BUSY_CHECK_S, Duty
from qtop.engine.supervisor.pool import Pool
from qtop.stores import Store
from qtop.stores.states import PROCESSING


class Reconciler(Duty):
    """Stops jobs that were cancelled or given away, and gives back claims that no worker has."""

    least_gap_s = BUSY_CHECK_S

    def __init__(self, store: Store, pool: Pool, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._store, self._pool, self._dispatcher = store, pool, dispatcher

    def run(self, now: float) -> float:
        self._dispatcher.record_reports()
        held = self._store.dispatch.held_by([worker.id for worker in self._pool.workers])
        processing = {(job.id, job.token) for job in held if job.state == PROCESSING}
        assigned = set()
        for worker in self._pool.workers:
            if worker.assignment:
                assigned.add(token := worker.assignment.claim.token)
                for job in worker.running_jobs:
                    if (job.id, token) not in processing:
                        worker.stop_job(job.id, "revoked")
        strays = [job for job in held if job.token not in assigned]
        undelivered = self._dispatcher.take_undelivered()
        self._dispatcher.add(
            retry_policy.abandoned(strays, "its result never reached the store", undelivered)
        )
        return self._pool.settings.heartbeat
