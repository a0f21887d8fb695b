"""Finds an attempt that shows what an alert was about."""

import math
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from qtop.errors import NotFound
from qtop.model import Job, JobFilter
from qtop.monitor import Monitor
from qtop.times import epoch_s

_ABOUT_FAILURES = ("dead_jobs", "failure_rate")
_ABOUT_RUN_TIMES = ("slow_task", "stuck")
_PAGE = 500
_MOST_PAGES = 10
_MOST_READ_IN_FULL = 20
_CAUSE_LEADS_S = 60  # An alert begins after the failures that raise it.


class AlertJobs(Struct, frozen=True):
    """The jobs of an alert's task, in its time."""

    rule: str
    queue: str | None
    task: str
    began: float
    ended: float | None

    @classmethod
    def of(
        cls, rule: str, queue: str | None, task: str | None, began: float | None, ended: float | None
    ) -> "AlertJobs | None":
        if task is None or began is None or rule not in (*_ABOUT_FAILURES, *_ABOUT_RUN_TIMES):
            return None
        return cls(rule, queue, task, began - _CAUSE_LEADS_S * (rule in _ABOUT_FAILURES), ended)

    def example(self, monitor: Monitor) -> tuple[str, int | None]:
        """The id and attempt of a failure, or of the longest run. None is the job's latest attempt."""
        found = self._failure(monitor) if self.rule in _ABOUT_FAILURES else self._longest_run(monitor)
        if found is None:
            raise NotFound(f"Found no such job of {self.task} among the latest that are kept.")
        return found

    def _failure(self, monitor: Monitor) -> tuple[str, int | None] | None:
        wanted = jobs_since(self.began, self.queue, self.task)
        for each in (replace(wanted, states=("failed", "dead")), wanted):
            # A retry by hand starts the count of attempts again, so any job may have failed.
            jobs = sorted(self._listed(monitor, each), key=lambda job: (not job.error, -(job.attempts or 0)))
            for job in islice(jobs, _MOST_READ_IN_FULL):
                if (runs := monitor.job(str(job.id)).runs) is None and job.error:
                    return str(job.id), None
                if failed := [run for run in runs or () if run.error and self._covers(run.ended_at)]:
                    return str(job.id), failed[-1].attempt
        return None

    def _longest_run(self, monitor: Monitor) -> tuple[str, None] | None:
        is_running = self.rule == "stuck" and self.ended is None
        wanted = JobFilter(queue=self.queue, task=self.task)
        wanted = replace(wanted, states=("processing",)) if is_running else replace(wanted, since=self.began)
        ran = [
            job for job in self._listed(monitor, wanted) if job.running_s and self._is_by_end(job.started_at)
        ]
        return (str(max(ran, key=lambda job: job.running_s or 0).id), None) if ran else None

    def _listed(self, monitor: Monitor, wanted: JobFilter) -> Iterator[Job]:
        cursor = None
        for _ in range(_MOST_PAGES):
            page = monitor.jobs(wanted, _PAGE, cursor)
            yield from (job for job in page.jobs if self._is_by_end(job.created_at))
            if (cursor := page.cursor) is None:
                return

    def _is_by_end(self, at: str | None) -> bool:
        return at is None or epoch_s(at) <= (self.ended or math.inf)

    def _covers(self, at: str | None) -> bool:
        return at is None or (self.began <= epoch_s(at) and self._is_by_end(at))


def jobs_since(began: float | None, queue: str | None, task: str | None) -> JobFilter:
    """An alert may date from the very end of its first job, and both times are rounded."""
    return JobFilter(queue=queue, task=task, since=began and began - 1)
