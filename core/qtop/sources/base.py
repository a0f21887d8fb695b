"""What a source must do, and what it may."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from qtop.config import USUAL_INTERVAL_MS
from qtop.errors import Unsupported
from qtop.model import (
    Capabilities,
    Event,
    FailureGroup,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    Receipt,
    Snapshot,
    TaskInfo,
    WorkerReport,
)


class Source(ABC):
    """Turns one system into snapshots.

    Methods may be called from several threads. Each ends in bounded time, and every expected
    fault is a QtopError. Only `perform`, `enqueue` and `report_worker` change the system.
    """

    name: str  # The system, as a sentence would name it: "Helix Swarm". By default, its entry's.
    default_interval_ms = USUAL_INTERVAL_MS
    knows_activity = False  # True where one poll is evidence enough, so no samples need be kept on disk.

    def detect(self) -> bool:
        """Whether this system is at a target that names only a protocol. Raises if nothing answers there."""
        return False

    def identify(self) -> "Source":
        """The source to call: itself, unless the server must first be asked which system it is."""
        return self

    @abstractmethod
    def poll(self) -> Snapshot: ...

    @abstractmethod
    def capabilities(self) -> Capabilities:
        """Its abilities and actions. It costs no I/O once a poll has succeeded."""

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        raise self.lacks("list jobs")

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        """The whole job. Only a source that would otherwise get it masked needs to heed `reveal`."""
        raise self.lacks("show a job")

    def job_ids(self, wanted: JobFilter) -> list[str]:
        page = self.jobs(wanted, 1000, None)
        ids = [str(job.id) for job in page.jobs]
        while page.cursor:
            page = self.jobs(wanted, 1000, page.cursor)
            ids += (str(job.id) for job in page.jobs)
        return ids

    def failures(self) -> list[FailureGroup]:
        """Largest group first."""
        raise self.lacks("list failures")

    def events(self, limit: int, search: str | None = None) -> list[Event]:
        """Newest first. Each word of `search` must be in the actor, action or message."""
        raise self.lacks("show a log")

    def tasks(self) -> list[TaskInfo]:
        raise self.lacks("list its tasks")

    def enqueue(self, requests: Sequence[JobRequest]) -> list[Receipt]:
        """Add all of them, or none."""
        raise self.lacks("take jobs from qtop")

    def report_worker(self, report: WorkerReport, *, register: bool) -> bool:
        """Record an outside consumer's registration or beat. False if a beat names no known worker."""
        raise self.lacks("register workers through qtop")

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        """Apply an offered action to exactly these ids. Returns how many it took effect on."""
        raise self.lacks(action.replace("_", " "))

    def close(self) -> None:  # noqa: B027 - most sources hold something, but not all.
        """Release connections and child processes."""

    def lacks(self, deed: str) -> Unsupported:
        return Unsupported(f"{self.name} cannot {deed}.")
