"""Filtering and paging, for systems that can only hand over their jobs in order."""

import re
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from qtop.errors import BadInput, NotFound, Refused
from qtop.job_filters import fits_terms
from qtop.masking import search_finds
from qtop.model import FailureGroup, Job, JobFilter, JobPage, State
from qtop.sources.base import Source
from qtop.sources.support.failures import AllFailures
from qtop.sources.support.grouping import cause_of_job
from qtop.sources.support.job_ranges import BATCH, JobRange
from qtop.text import cut

LIST_ORDER: tuple[State, ...] = (
    "processing",
    "pending",
    "failed",
    "dead",
    "scheduled",
    "processed",
    "cancelled",
)
_SEARCH_BUDGET_S = 5


class BadCursor(BadInput):
    def __init__(self) -> None:
        super().__init__("That cursor does not come from this list. Start again from the first page.")


class ListingSource(Source):
    """A source that gets its job list and failure groups by describing its job ranges."""

    @abstractmethod
    def job_ranges(self, queue: str | None) -> list[JobRange]:
        """Those of this queue, or of all. Others may be among them. Ended jobs come newest first."""

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        ranges = self._ranges_for(wanted)
        is_filtered = wanted != JobFilter(wanted.states, wanted.queue) or any(
            wanted.queue is not None and job_range.queue is None for job_range in ranges
        )
        batch = BATCH if is_filtered else min(BATCH, limit + 1)
        position = _Position.of(cursor)
        page = page_of(_scan(ranges, position, batch), wanted, limit, position.cursor)
        page.total = None if is_filtered else sum(job_range.size for job_range in ranges)
        return page

    def failures(self) -> list[FailureGroup]:
        if "failures" not in self.capabilities().abilities:
            return super().failures()
        return self._all_failures.groups()

    def refuse_lone_job(self, ids: Sequence[str], states: Container[State], reason: str) -> None:
        """For an action that applies to fewer states here than it does elsewhere."""
        with suppress(NotFound):
            if len(ids) == 1 and (job := self.job(ids[0])).state in states:
                raise Refused(f"Job {cut(ids[0], 200)} is {job.state}. {reason}")

    @cached_property
    def _all_failures(self) -> AllFailures:
        return AllFailures(lambda: self._ranges_for(JobFilter(states=("failed", "dead"))))

    def _ranges_for(self, wanted: JobFilter) -> list[JobRange]:
        states = wanted.states or (("failed", "dead") if wanted.cause else LIST_ORDER)
        return [
            job_range
            for job_range in self.job_ranges(wanted.queue)
            if job_range.size
            and job_range.state in states
            and (wanted.queue is None or job_range.queue in (None, wanted.queue))
        ]


class _Position(Struct):
    """A place in the list. It names its queue, so that one which empties between pages shifts no other."""

    state_rank: int
    queue: str
    offset: int  # Among the jobs in that state of that queue.

    @classmethod
    def of(cls, cursor: str | None) -> "_Position":
        parts = re.fullmatch(r"(?s)([0-9]):([0-9]{1,15}):(.*)", cursor or "0:0:")
        if not parts:
            raise BadCursor
        return cls(state_rank=int(parts[1]), offset=int(parts[2]), queue=parts[3])

    def cursor(self) -> str:
        return f"{self.state_rank}:{self.offset}:{self.queue}"


def _scan(ranges: list[JobRange], position: _Position, batch: int) -> Iterator[Job | None]:
    """The jobs from `position` on. It is moved along, to be always that of the job just yielded."""
    groups: dict[tuple[int, str], list[JobRange]] = defaultdict(list)
    for job_range in ranges:
        groups[LIST_ORDER.index(job_range.state), job_range.queue or ""].append(job_range)
    first = position.state_rank, position.queue
    for group in sorted(group for group in groups if group >= first):
        if group != first:
            (position.state_rank, position.queue), position.offset = group, 0
        before = 0
        for job_range in groups[group]:
            for job in job_range.scan(position.offset - before, batch):
                yield job
                position.offset += 1
            before += job_range.size


def page_of(jobs: Iterable[Job | None], wanted: JobFilter, limit: int, cursor: Callable[[], str]) -> JobPage:
    """`cursor` leads to the job last yielded. A search that takes long ends its page early."""
    page, deadline = JobPage([]), time.monotonic() + _SEARCH_BUDGET_S
    for scanned, job in enumerate(jobs):
        is_wanted = job is not None and matches(job, wanted)
        if (is_wanted and len(page.jobs) >= limit) or (scanned and time.monotonic() > deadline):
            page.cursor = cursor()
            break
        if job and is_wanted:
            page.jobs.append(job)
    return page


def matches(job: Job, wanted: JobFilter) -> bool:
    return (
        (not wanted.states or job.state in wanted.states)
        and wanted.queue in (None, job.queue)
        and (wanted.cause is None or wanted.cause == cause_of_job(job))
        and fits_terms(job, wanted)
        and (not wanted.search or search_finds(wanted.search, job))
    )
