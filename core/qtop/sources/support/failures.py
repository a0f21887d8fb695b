"""Groups failed jobs by cause. That means reading them all, so a result that was slow to get is cached."""

import time
from collections.abc import Callable, Iterable, Iterator
from heapq import nlargest
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from qtop.causes import cause_of
from qtop.errors import TooLarge
from qtop.masking import mask_job
from qtop.model import FailureGroup, Job, Queue, least
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.job_times import failed_ago_s

_QUICK_GROUPING_S = 0.5
_KEPT_TIMES_AS_LONG = 10
_GROUPING_LIMIT_S = 60
_SAMPLED_FAILURES = 100
_SAMPLED_QUEUES = 5
_DATED_QUEUES = 30
_DATED_JOBS = 10
_DATE_KEPT_S = 60


class AllFailures:
    """Reads every failed job. Where that is slow, it spends at most a tenth of the time doing so."""

    def __init__(self, ranges: Callable[[], list[JobRange]]) -> None:
        self._ranges = ranges
        self._groups: list[FailureGroup] | None = None  # None if there were too many.
        self._read_at = self._kept_until = self._changed_at = 0.0

    def groups(self) -> list[FailureGroup]:
        now = time.monotonic()
        if now >= self._kept_until or self._changed_at > self._read_at:
            self._read(now)
        if (groups := self._groups) is None:
            raise TooLarge("There are too many failed jobs to group in a minute. List them by queue.")
        return [_aged(group, now - self._read_at) for group in groups]

    def forget(self) -> None:
        self._changed_at = time.monotonic()

    def _read(self, began: float) -> None:
        try:
            groups = group_by_cause(_every_job(self._ranges(), began + _GROUPING_LIMIT_S))
        except TimeoutError:
            groups = None
        took_s = time.monotonic() - began
        self._groups, self._read_at = groups, began
        self._kept_until = began + _KEPT_TIMES_AS_LONG * took_s if took_s > _QUICK_GROUPING_S else 0


class _CachedGroup(Struct):
    dead: int | None  # The queue's count when it was read.
    read_at: float
    group: FailureGroup | None


class _LatestDeath(Struct):
    dead: int | None
    read_at: float
    age_s: float | None


class TopFailures:
    """The commonest recent cause in the queues with most dead jobs, read again when that count moves."""

    def __init__(self) -> None:
        self._cache: dict[str, _CachedGroup] = {}
        self._deaths: dict[str, _LatestDeath] = {}

    def fill_in(self, queues: list[Queue], dead_range: Callable[[Queue], JobRange]) -> None:
        worst = nlargest(
            _SAMPLED_QUEUES, (queue for queue in queues if queue.dead), key=lambda q: q.dead or 0
        )
        cache, now = {}, time.monotonic()
        for queue in worst:
            cached = self._cache.get(queue.name)
            if cached is None or cached.dead != queue.dead:
                cached = _CachedGroup(queue.dead, now, _top_failure(dead_range(queue)))
            cache[queue.name] = cached
            queue.top_failure = cached.group and _aged(cached.group, now - cached.read_at)
        self._cache = cache
        self._date_deaths(queues, dead_range, now)

    def _date_deaths(self, queues: list[Queue], dead_range: Callable[[Queue], JobRange], now: float) -> None:
        """Where the source has not. A full list stays at one count, so an old date is checked again."""
        deaths = {}
        for queue in [each for each in queues if each.dead and each.newest_dead_s is None][:_DATED_QUEUES]:
            known = self._deaths.get(queue.name)
            if known is None or known.dead != queue.dead or now - known.read_at > _DATE_KEPT_S:
                ages = [job.age_s for job in _first(dead_range(queue), _DATED_JOBS)]
                known = _LatestDeath(queue.dead, now, least(*ages))
            deaths[queue.name] = known
            queue.newest_dead_s = None if known.age_s is None else round(known.age_s + now - known.read_at, 3)
        self._deaths = deaths


def cause_of_job(job: Job) -> str:
    return str(cause_of(job.task, job.error or "", [job.args, job.kwargs]))


def _first(job_range: JobRange, most: int) -> Iterator[Job]:
    return filter(None, replace(job_range, size=min(job_range.size, most)).scan())


def _every_job(ranges: list[JobRange], deadline: float) -> Iterator[Job]:
    for job_range in ranges:
        for job in job_range.scan():
            if time.monotonic() > deadline:
                raise TimeoutError
            if job:
                yield job


class Alike(NamedTuple):
    """Jobs that are known to share an example's cause."""

    example: Job
    jobs: int
    first_seen_s: float | None
    last_seen_s: float | None


def group_by_cause(jobs: Iterable[Job]) -> list[FailureGroup]:
    """Largest first."""
    return group_alike(Alike(job, 1, failed_ago_s(job), failed_ago_s(job)) for job in jobs)


def group_alike(sets: Iterable[Alike]) -> list[FailureGroup]:
    groups: dict[str, FailureGroup] = {}
    for job, count, *seen_s in sets:
        cause = cause_of_job(job)
        if cause not in groups:
            # Only here are the job's arguments at hand, to mask those that its error repeats.
            example = mask_job(job).error or "no error recorded"
            groups[cause] = FailureGroup(
                cause=cause, task=job.task, error=example, queues=[], count=0, dead=0
            )
        group = groups[cause]
        group.count += count
        group.dead += count if job.state == "dead" else 0
        if job.queue not in group.queues:
            group.queues.append(job.queue)
        if ages := [age for age in (*seen_s, group.first_seen_s, group.last_seen_s) if age is not None]:
            group.first_seen_s, group.last_seen_s = max(ages), min(ages)
    return sorted(groups.values(), key=lambda group: -group.count)


def _top_failure(job_range: JobRange) -> FailureGroup | None:
    top = next(iter(group_by_cause(_first(job_range, _SAMPLED_FAILURES))), None)
    if top and job_range.size > _SAMPLED_FAILURES:
        top.first_seen_s = None
    return top


def _aged(group: FailureGroup, seconds: float) -> FailureGroup:
    first, last = (
        None if age is None else round(age + seconds, 3) for age in (group.first_seen_s, group.last_seen_s)
    )
    return replace(group, first_seen_s=first, last_seen_s=last)
