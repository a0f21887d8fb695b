"""Learns which tasks are fast enough to batch, and how many of them make about ten milliseconds of work."""

from qtop.engine.ipc import Finished
from qtop.stores.records import Claim

LARGEST_BATCH = 1000
_BATCH_S = 0.01
_BATCH_BYTES = 2_000_000
_FAST_S = 0.002
_SAMPLE_EVERY = 16


class BatchSizing:
    def __init__(self) -> None:
        self.fast_tasks: set[str] = set()
        self.size = 1
        self._typical_s: dict[str, float] = {}

    def learn(self, claim: Claim, finished: Finished) -> None:
        if not finished.jobs_run:
            self.size = 1  # The worker was too late for its batch. A lone job has no such deadline.
            return
        mean_s = max(1e-6, finished.elapsed_s / finished.jobs_run)
        for options in claim.lanes.values():
            if options.may_batch:
                task = options.task
                self._typical_s[task] = (self._typical_s.get(task, mean_s) + mean_s) / 2
                if (self._typical_s[task] < _FAST_S) != (task in self.fast_tasks):
                    self.fast_tasks ^= {task}
        if mean_s < _FAST_S or claim.is_batch:
            largest = max(len(job.payload) for job in claim.jobs[::_SAMPLE_EVERY])
            self.size = max(2, min(LARGEST_BATCH, int(_BATCH_S / mean_s), _BATCH_BYTES // max(1, largest)))
