"""Filtering and paging, for systems that can only hand over their jobs in order."""

import re
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from qtop.errors import BadInput
from qtop.masking import search_finds
from qtop.model import FailureGroup, Job, JobFilter, JobPage, State
from qtop.sources.base import Source
from qtop.sources.support.failures import AllFailures, cause_of_job
from qtop.sources.support.job_ranges import BATCH, Shelf

_ORDER: tuple[State, ...] = ("processing", "pending", "failed", "dead", "scheduled", "processed", "cancelled")
_SEARCH_BUDGET_S = 5


class ListingSource(Source):
    """A source that gets its job list and failure groups by describing its shelves."""

    @abstractmethod
    def shelves(self, queue: str | None) -> list[Shelf]:
        """Those of this queue, or of all. Others may be among them. Ended jobs come newest first."""

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        """A search that takes long ends its page early, with a cursor."""
        shelves = self._shelves_for(wanted)
        is_sifted = bool(wanted.search or wanted.cause) or any(
            wanted.queue is not None and shelf.queue is None for shelf in shelves
        )
        page = JobPage([], total=None if is_sifted else sum(shelf.size for shelf in shelves))
        deadline = time.monotonic() + _SEARCH_BUDGET_S
        batch = BATCH if is_sifted else min(BATCH, limit + 1)
        for scanned, (place, job) in enumerate(_scan(shelves, _place(cursor), batch)):
            is_wanted = job is not None and _matches(job, wanted)
            if (is_wanted and len(page.jobs) >= limit) or (scanned and time.monotonic() > deadline):
                page.cursor = "{}:{}:{}".format(*place)
                break
            if job and is_wanted:
                page.jobs.append(job)
        return page

    def failures(self) -> list[FailureGroup]:
        if "failures" not in self.capabilities().abilities:
            return super().failures()
        return self._all_failures.groups()

    @cached_property
    def _all_failures(self) -> AllFailures:
        return AllFailures(lambda: self._shelves_for(JobFilter(states=("failed", "dead"))))

    def _shelves_for(self, wanted: JobFilter) -> list[Shelf]:
        states = wanted.states or (("failed", "dead") if wanted.cause else _ORDER)
        return [
            shelf
            for shelf in self.shelves(wanted.queue)
            if shelf.size
            and shelf.state in states
            and (wanted.queue is None or shelf.queue in (None, wanted.queue))
        ]


_Place = tuple[int, int, str]  # The state's rank, a position in that state of that queue, the queue.


def _place(cursor: str | None) -> _Place:
    parts = re.fullmatch(r"(?s)([0-9]):([0-9]{1,15}):(.*)", cursor or "0:0:")
    if not parts:
        raise BadInput("That cursor does not come from this list. Start again from the first page.")
    return int(parts[1]), int(parts[2]), parts[3]


def _scan(shelves: list[Shelf], start: _Place, batch: int) -> Iterator[tuple[_Place, Job | None]]:
    # A place names its queue, so that a shelf which empties between two pages shifts no other.
    rows: dict[tuple[int, str], list[Shelf]] = defaultdict(list)
    for shelf in shelves:
        rows[_ORDER.index(shelf.state), shelf.queue or ""].append(shelf)
    first_rank, first_position, first_queue = start
    for rank, queue in sorted(key for key in rows if key >= (first_rank, first_queue)):
        skipped, passed = first_position if (rank, queue) == (first_rank, first_queue) else 0, 0
        for shelf in rows[rank, queue]:
            for position, job in shelf.scan(max(0, skipped - passed), batch):
                yield (rank, passed + position, queue), job
            passed += shelf.size


def _matches(job: Job, wanted: JobFilter) -> bool:
    return (
        (not wanted.states or job.state in wanted.states)
        and wanted.queue in (None, job.queue)
        and (wanted.cause is None or wanted.cause == cause_of_job(job))
        and (not wanted.search or search_finds(wanted.search, job))
    )
