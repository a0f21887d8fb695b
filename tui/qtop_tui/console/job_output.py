"""What has been read so far of one attempt's output."""

import time

from msgspec import Struct
from msgspec.structs import replace

from qtop.errors import NotFound
from qtop.model import Job, JobFilter, Output, Run
from qtop.monitor import Monitor
from qtop_tui.console.alert_jobs import AlertJobs

Which = str | JobFilter | AlertJobs  # A job's id, the first job that a filter lists, or an alert's example.

# Following a flood would add up without end. Past this, the output is read afresh, which bounds it.
_MOST_CHARACTERS = 4 * 1024 * 1024


class JobOutput(Struct, frozen=True):
    job: Job
    output: Output  # With every line, not just the latest.
    text: str
    revealed: bool
    read_at: float
    job_read_at: float  # The job is read again only when its state changes.

    @classmethod
    def read(cls, monitor: Monitor, which: Which, attempt: int | None, reveal: bool) -> "JobOutput":
        if isinstance(which, AlertJobs):
            which, attempt = which.example(monitor)
        job_id = _first_id(monitor, which) if isinstance(which, JobFilter) else which
        output = monitor.output(job_id, attempt, reveal=reveal)
        job, now = monitor.job(job_id, reveal=reveal), time.monotonic()
        return cls(job, output, _joined(output), reveal, now, now)

    def continued(self, monitor: Monitor) -> "JobOutput":
        job_id, held = str(self.job.id), self.output
        if not held.attempt or held.cursor is None or self.is_full:
            return self.read(monitor, job_id, held.attempt or None, self.revealed)
        change = monitor.output(job_id, held.attempt, held.cursor, reveal=self.revealed)
        fresh = replace(self, output=replace(change, lines=held.lines))
        if change.lines or change.replaces:
            kept = held.lines[: max(0, len(held.lines) - change.replaces)]
            output = replace(change, lines=kept + change.lines)
            fresh = replace(self, output=output, text=_joined(output))
        if _progress(change) != _progress(held):
            job = monitor.job(job_id, reveal=self.revealed)
            fresh = replace(fresh, job=job, job_read_at=time.monotonic())
        return replace(fresh, read_at=time.monotonic())

    @property
    def is_full(self) -> bool:
        return len(self.text) > _MOST_CHARACTERS

    @property
    def is_active(self) -> bool:
        """Whether it may print at any moment."""
        return self.output.is_running or (not self.output.attempt and self.output.state == "pending")

    @property
    def is_final(self) -> bool:
        """Whether nothing more will happen to the job, unless someone retries it."""
        return not self.output.is_running and self.output.is_final

    @property
    def run(self) -> Run:
        """The attempt. A system that keeps no record of each knows only the last, through the job."""
        job, attempt = self.job, self.output.attempt
        if found := next((run for run in job.runs or () if run.attempt == attempt), None):
            return found
        if job.runs is not None or attempt != self.output.attempts:
            return Run(attempt=attempt)
        return Run(
            attempt=attempt,
            worker=job.worker,
            worker_name=job.worker_name,
            started_at=job.started_at,
            ended_at=job.ended_at,
            running_s=job.running_s,
            exit_code=job.exit_code,
            error=job.error,
        )


def _joined(output: Output) -> str:
    return "\n".join(output.lines).removesuffix("\n")


def _progress(output: Output) -> tuple[object, ...]:
    return output.state, output.attempts, output.is_running


def _first_id(monitor: Monitor, wanted: JobFilter) -> str:
    page = monitor.jobs(wanted, 1)
    while not page.jobs and page.cursor is not None:
        page = monitor.jobs(wanted, 1, page.cursor)
    if not page.jobs:
        raise NotFound("Those jobs have since been retried or removed.")
    return str(page.jobs[0].id)
