"""A task that a worker was seen running, and what has become of that worker since."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from qtop.masking import mask_listed_job
from qtop.model import Job
from qtop.sources.support.job_times import dated
from qtop.sources.systems.celery.workers import Running, WorkerState

# A worker leaves as it begins to stop, and may yet be killed before its tasks end.
Fate = Literal["running", "stopping", "killed", "restarted"]

_PRECISION_S = 30  # So that not every poll writes.
_LONGEST_UNSEEN_S = 120  # A task that nobody looked at for longer than this has most likely ended.
_TIME_TO_STOP_S = 300
_NOT_AGAIN = "Celery will not run it again"


class Sighting(Struct, kw_only=True):
    job: Job  # Masked.
    worker: str
    pid: int | None
    started_at: float | None
    first_seen_at: float
    last_seen_at: float
    acks_late: bool
    ignores_result: bool  # At its caller's word.
    fate: Fate = "running"
    fate_at: float

    @classmethod
    def of(cls, running: Running, worker: WorkerState, now: float, fate: Fate = "running") -> Self:
        return cls(
            job=mask_listed_job(running.task.as_job("processing")),
            worker=worker.name,
            pid=worker.pid,
            started_at=running.started_at,
            first_seen_at=now,
            last_seen_at=worker.knew_running_at,
            acks_late=running.acks_late,
            ignores_result=running.task.ignores_result,
            fate=fate,
            fate_at=now,
        )

    def confirm(self, running: Running, worker: WorkerState) -> None:
        self.acks_late |= running.acks_late
        if worker.knew_running_at - self.last_seen_at > _PRECISION_S:
            self.last_seen_at = worker.knew_running_at

    def was_seen_shortly_before(self, moment: float) -> bool:
        return moment - self.last_seen_at <= _LONGEST_UNSEEN_S

    def is_of(self, worker: WorkerState) -> bool:
        """Whether that is still the same process. In a container, its successor has the same pid."""
        return self.pid == worker.pid and (worker.started_at or 0) <= self.first_seen_at

    def lost_for_s(self, now: float) -> float:
        """Negative while a stopping worker still has time to end it."""
        return now - self.fate_at - (_TIME_TO_STOP_S if self.fate == "stopping" else 0)

    @property
    def account(self) -> str:
        running = f"{self.worker} was last seen running job {self.job.id} ({self.job.task})"
        if self.fate == "stopping":
            return f"stopping worker {running}, which has no result; if it was killed, {_NOT_AGAIN}"
        return f"lost worker {running}; if it had not ended, {_NOT_AGAIN}"

    def as_job(self, now: float) -> Job:
        error = self.account if self.lost_for_s(now) >= 0 else None
        job = dated(replace(self.job, worker=self.worker, error=error), now, started=self.started_at)
        return replace(job, running_s=None)
