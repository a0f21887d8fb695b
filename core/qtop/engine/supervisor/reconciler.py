"""Compares the jobs that the store says this supervisor's workers have with those that they do have."""

from qtop.engine.supervisor import retry_policy
from qtop.engine.supervisor.dispatcher import Dispatcher
from qtop.engine.supervisor.duty import BUSY_CHECK_S, Duty
from qtop.engine.supervisor.pool import Pool
from qtop.stores import Store
from qtop.stores.states import PROCESSING

_GAP_FOR_EACH_JOB_S = 0.0001  # Since it reads them all.
_LONGEST_GAP_S = 1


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
            assigned |= worker.tokens
            for attempt in worker.attempts:
                if (attempt.job.id, attempt.token) not in processing:
                    worker.stop_job(attempt, "revoked")
        strays = [job for job in held if job.token not in assigned]
        undelivered = self._dispatcher.take_undelivered()
        self._dispatcher.add(
            retry_policy.abandoned(strays, "its result never reached the store", undelivered)
        )
        self.least_gap_s = max(BUSY_CHECK_S, min(_LONGEST_GAP_S, len(held) * _GAP_FOR_EACH_JOB_S))
        return self._pool.settings.heartbeat
