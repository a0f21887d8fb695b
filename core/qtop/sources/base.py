"""What a source must do, and what it may."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from qtop.config import USUAL_INTERVAL_MS
from qtop.errors import Unsupported
from qtop.memory import Memory
from qtop.model import (
    Acknowledgement,
    AckRequest,
    AlertSpan,
    Capabilities,
    Event,
    EventFilter,
    FailureGroup,
    History,
    HistoryFilter,
    HistoryRow,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    JudgedSnapshot,
    Output,
    Receipt,
    Series,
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
    keeps_history = False  # If not, the monitor records its polls, and one may not be evidence enough.
    detected_address: str | None = None  # A target that names it, if it was found in a place.

    def detect(self) -> bool:
        """Whether this system is at a target that names only a protocol. Raises if nothing answers there."""
        return False

    def absence(self) -> str:
        """What to check, once `detect` has found nothing."""
        return "Check the URL's port and path."

    def identify(self) -> "Source":
        """The source to call: itself, unless the server must first be asked which system it is."""
        return self

    def use_memory(self, memory: Memory) -> None:  # noqa: B027 - few need one.
        """Called before it is read. For what a later qtop could not learn from the system."""

    @abstractmethod
    def poll(self) -> Snapshot: ...

    def poll_briefly(self) -> Snapshot:
        """For a caller that shows no workers, so any may be left out that the health rules do not need."""
        return self.poll()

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

    def output(self, job_id: str, attempt: int | None, cursor: str | None, *, reveal: bool) -> Output:
        """Masked, unless `reveal`. By default, what `job` knows of the last attempt."""
        from qtop.output import output_in_job

        return output_in_job(self.job(job_id, reveal=reveal), attempt, cursor, reveal=reveal)

    def events(self, limit: int, wanted: EventFilter) -> list[Event]:
        """Newest first."""
        raise self.lacks("show a log")

    def history(self, wanted: HistoryFilter) -> History:
        """This and the next five are for a source that `keeps_history`."""
        raise self.lacks("show history")

    def trends(self, by: Series, names: Sequence[str], span_s: int, rows: int) -> dict[str, list[HistoryRow]]:
        raise self.lacks("show history")

    def alert_spans(self, limit: int) -> list[AlertSpan]:
        """Those that go on, and then the latest to end."""
        raise self.lacks("show history")

    def acknowledgements(self) -> list[Acknowledgement]:
        return []

    def acknowledge(self, request: AckRequest, snapshot: JudgedSnapshot) -> None:
        raise self.lacks("acknowledge an alert")

    def forget_acknowledgements(self, alerts: Sequence[str]) -> None:  # noqa: B027 - few keep any.
        """By key. They have ended."""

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
