"""A numbered place in the pool, for one worker after another."""

from qtop.engine.supervisor.backoff import Backoff
from qtop.engine.supervisor.worker_process import WorkerProcess

_FIRST_RESTART_S = 0.1
_LONGEST_RESTART_S = 30
# Between replacements of workers whose jobs keep failing, since in an error storm they do no good.
_FIRST_REPLACEMENT_GAP_S = 1
_LONGEST_REPLACEMENT_GAP_S = 60


class Place:
    def __init__(self, number: int, *, is_apart: bool) -> None:
        self.number = number
        self.is_apart = is_apart  # Beside workers that run many jobs at once, for those that need their own.
        self.worker: WorkerProcess | None = None
        self.draining: list[WorkerProcess] = []  # Earlier ones, which have yet to finish their jobs.
        self.restarts = Backoff(_FIRST_RESTART_S, _LONGEST_RESTART_S)
        self.replacements = Backoff(_FIRST_REPLACEMENT_GAP_S, _LONGEST_REPLACEMENT_GAP_S)

    def room_of(self, worker: WorkerProcess) -> int:
        """How many jobs it may have. Together with those before it, that is no more than its concurrency."""
        if worker is not self.worker:
            return worker.job_count
        return worker.concurrency - sum(each.job_count for each in self.draining)

    def vacate(self, now: float) -> None:
        """For the next worker."""
        if self.worker and self.worker.keeps_failing:
            if now > self.replacements.until + _LONGEST_REPLACEMENT_GAP_S:
                self.replacements.reset()
            self.replacements.start(now)
        self.worker = None
