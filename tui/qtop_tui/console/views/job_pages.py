"""The part of a job listing that has been fetched so far."""

from msgspec import Struct

from qtop.model import Job, JobFilter, JobPage
from qtop.monitor import Monitor

PAGE_SIZE = 200


class JobPages(Struct, frozen=True):
    wanted: JobFilter
    pages: tuple[JobPage, ...] = ()

    @property
    def has_more(self) -> bool:
        return not self.pages or self.pages[-1].cursor is not None

    @property
    def total(self) -> int | None:
        return next((page.total for page in reversed(self.pages) if page.total is not None), None)

    def jobs(self) -> list[Job]:
        """A job that moved between two fetches is listed once."""
        return list({job.id: job for page in self.pages for job in page.jobs}.values())

    def extended(self, monitor: Monitor) -> "JobPages":
        page = monitor.jobs(self.wanted, PAGE_SIZE, self.pages[-1].cursor if self.pages else None)
        return JobPages(self.wanted, (*self.pages, page))

    def refreshed(self, monitor: Monitor, in_view: range) -> "JobPages":
        """Fetch again only the pages in view. Later ones no longer join up, so they are let go."""
        fresh = JobPages(self.wanted, self.pages[: self._page_of(in_view.start) if in_view.start else 0])
        while fresh.has_more and len(fresh.pages) <= self._page_of(in_view.stop + len(in_view)):
            fresh = fresh.extended(monitor)
        return fresh

    def _page_of(self, row: int) -> int:
        for number, page in enumerate(self.pages):
            row -= len(page.jobs)
            if row < 0:
                return number
        return max(0, len(self.pages) - 1)
