"""Filtering, paging and failure groups, for systems that can only hand over their jobs in order."""

import re
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from qtop.causes import cause_of
from qtop.errors import BadInput, TooLarge
from qtop.masking import mask_job, search_finds
from qtop.model import FailureGroup, Job, JobFilter, JobPage, Queue, RunningJob, State
from qtop.sources import loose
from qtop.sources.base import Source

_ORDER: tuple[State, ...] = ("processing", "pending", "failed", "dead", "scheduled", "processed", "cancelled")
_BATCH = 500
_SEARCH_BUDGET_S = 5
_QUICK_GROUPING_S = 0.5
_GROUPING_LIMIT_S = 60
_SAMPLED_FAILURES = 100
_SAMPLED_QUEUES = 5
_NAMED_RUNNING = 5


class Shelf(Struct, frozen=True):
    """Jobs in one state that a system keeps in a row, and can read from any position."""

    state: State
    queue: str | None  # None if it mixes queues.
    size: int
    read: Callable[[int, int], Sequence[Job | None]]  # From a position, so many. None where a job is gone.

    @classmethod
    def of(cls, state: State, queue: str, jobs: Sequence[Job]) -> "Shelf":
        return cls(state, queue, len(jobs), lambda start, count: jobs[start : start + count])

    def scan(self, start: int = 0, batch: int = _BATCH) -> Iterator[tuple[int, Job | None]]:
        for position in range(start, self.size, batch):
            # Even an empty batch yields, so that a caller can keep to its deadline.
            yield from enumerate(self.read(position, min(batch, self.size - position)) or [None], position)


class ListingSource(Source):
    """A source that gets its job list and failure groups by describing its shelves."""

    _grouped: tuple[Sequence[FailureGroup], float, float] = ((), 0, 0)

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
        batch = _BATCH if is_sifted else min(_BATCH, limit + 1)
        for scanned, (place, job) in enumerate(_scan(shelves, _place(cursor), batch)):
            is_wanted = job is not None and _matches(job, wanted)
            if (is_wanted and len(page.jobs) >= limit) or (scanned and time.monotonic() > deadline):
                page.cursor = "{}:{}:{}".format(*place)
                break
            if job and is_wanted:
                page.jobs.append(job)
        return page

    def failures(self) -> list[FailureGroup]:
        if "failures" not in self.offer().abilities:
            return super().failures()
        began = time.monotonic()
        groups, read_at, took_s = self._grouped
        # Every failed job must be read. Where that is slow, leave the system alone nine tenths of the time.
        if took_s > _QUICK_GROUPING_S and began - read_at < 10 * took_s:
            return [_aged(group, began - read_at) for group in groups]
        shelves = self._shelves_for(JobFilter(states=("failed", "dead")))
        groups = _groups(_every_job(shelves, began + _GROUPING_LIMIT_S))
        self._grouped = groups, began, time.monotonic() - began
        return groups

    def name_top_failures(self, queues: list[Queue], dead_shelf: Callable[[Queue], Shelf]) -> None:
        """Give the queues with most dead jobs their commonest recent cause, read when that count moves."""
        worst = nlargest(
            _SAMPLED_QUEUES, (queue for queue in queues if queue.dead), key=lambda q: q.dead or 0
        )
        known, now = self._top_failures, time.monotonic()
        for queue in worst:
            if queue.name not in known or known[queue.name][0] != queue.dead:
                known[queue.name] = (queue.dead, now, _top_failure(dead_shelf(queue)))
            _, read_at, group = known[queue.name]
            queue.top_failure = group and _aged(group, now - read_at)
        for name in known.keys() - {queue.name for queue in worst}:
            del known[name]

    @cached_property
    def _top_failures(self) -> dict[str, tuple[int | None, float, FailureGroup | None]]:
        return {}

    def _shelves_for(self, wanted: JobFilter) -> list[Shelf]:
        states = wanted.states or (("failed", "dead") if wanted.cause else _ORDER)
        return [
            shelf
            for shelf in self.shelves(wanted.queue)
            if shelf.size
            and shelf.state in states
            and (wanted.queue is None or shelf.queue in (None, wanted.queue))
        ]


def dated(
    job: Job,
    now: float,
    *,
    created: float | None = None,
    due: float | None = None,
    started: float | None = None,
    ended: float | None = None,
) -> Job:
    """Fill in a job's times and ages. Those left over from an earlier attempt are dropped."""
    if job.state in ("scheduled", "pending", "failed"):
        started = ended = None
        job.age_s = None if due is None else round(now - due, 3)
    elif job.state == "processing":
        ended = None
        job.age_s = job.running_s = loose.since(started, now)
    else:
        job.age_s = loose.since(ended, now)
        job.running_s = None if ended is None else loose.since(started, ended)
    job.created_at, job.due_at, job.started_at, job.ended_at = map(loose.iso, (created, due, started, ended))
    return job


def longest_wait(jobs: Iterable[Job | None]) -> float | None:
    """For how long the oldest of these waiting jobs has been due."""
    return max((job.age_s for job in jobs if job and job.age_s is not None and job.age_s >= 0), default=None)


def longest_running(timed: Iterable[tuple[Job, float | None]]) -> list[RunningJob] | None:
    """From each job and its timeout, those most overdue and those oldest. None if a start is unknown."""
    running = []
    for job, timeout_s in timed:
        if job.running_s is None:
            return None
        running.append(
            RunningJob(job.id, job.task, job.running_s, timeout_s / 2 if timeout_s else None, job.worker)
        )
    return nlargest(
        _NAMED_RUNNING,
        running,
        key=lambda job: (job.running_s > (job.warn_after_s or float("inf")), job.running_s),
    )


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
        and (wanted.cause is None or wanted.cause == _cause(job))
        and (not wanted.search or search_finds(wanted.search, job))
    )


def _cause(job: Job) -> str:
    return str(cause_of(job.task, job.error or ""))


def _first(shelf: Shelf, most: int) -> Iterator[Job]:
    return (job for _, job in replace(shelf, size=min(shelf.size, most)).scan() if job)


def _every_job(shelves: list[Shelf], deadline: float) -> Iterator[Job]:
    for shelf in shelves:
        for _, job in shelf.scan():
            if time.monotonic() > deadline:
                raise TooLarge("There are too many failed jobs to group in a minute. List them by queue.")
            if job:
                yield job


def _groups(jobs: Iterable[Job]) -> list[FailureGroup]:
    groups: dict[str, FailureGroup] = {}
    for job in jobs:
        cause = _cause(job)
        if cause not in groups:
            # Only here are the job's arguments at hand, to mask those that its error repeats.
            example = mask_job(replace(job, output=None)).error or "no error recorded"
            groups[cause] = FailureGroup(
                cause=cause, task=job.task, error=example, queues=[], count=0, dead=0
            )
        group = groups[cause]
        group.count += 1
        group.dead += job.state == "dead"
        if job.queue not in group.queues:
            group.queues.append(job.queue)
        if job.age_s is not None:
            ages = [age for age in (job.age_s, group.first_seen_s, group.last_seen_s) if age is not None]
            group.first_seen_s, group.last_seen_s = max(ages), min(ages)
    return sorted(groups.values(), key=lambda group: -group.count)


def _top_failure(shelf: Shelf) -> FailureGroup | None:
    top = next(iter(_groups(_first(shelf, _SAMPLED_FAILURES))), None)
    if top and shelf.size > _SAMPLED_FAILURES:
        top.first_seen_s = None
    return top


def _aged(group: FailureGroup, seconds: float) -> FailureGroup:
    first, last = (
        None if age is None else round(age + seconds, 3) for age in (group.first_seen_s, group.last_seen_s)
    )
    return replace(group, first_seen_s=first, last_seen_s=last)
