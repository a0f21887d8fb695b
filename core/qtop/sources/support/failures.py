"""Reads failed jobs for grouping: all of them or each queue's latest. What was slow to read is cached."""

import time
from collections.abc import Callable, Iterator
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from qtop.errors import TooLarge
from qtop.model import FailureGroup, Job, Queue, least
from qtop.sources.support.grouping import group_by_cause, other_with_most_dead, top_of
from qtop.sources.support.job_ranges import JobRange

_QUICK_GROUPING_S = 0.5
_KEPT_TIMES_AS_LONG = 10
_GROUPING_LIMIT_S = 60
_SAMPLED_FAILURES = 100
_SAMPLED_QUEUES = 5
_DATED_QUEUES = 30
_DATED_JOBS = 10
_SAMPLE_KEPT_S = 20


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


class _Sample(Struct):
    """What a queue's latest dead jobs showed."""

    dead: int | None  # The queue's count then.
    read_at: float
    newest_s: float | None
    group: FailureGroup | None
    most_dead: FailureGroup | None  # Where that is another.

    def holds_for(self, queue: Queue, now: float) -> bool:
        """A capped list stays at one count while new deaths replace the old."""
        age_s = now - self.read_at
        has_newer = queue.newest_dead_s is not None and queue.newest_dead_s < age_s
        return self.dead == queue.dead and age_s < _SAMPLE_KEPT_S and not has_newer


class TopFailures:
    """The latest death in each queue, and the commonest recent cause in those with most dead jobs."""

    def __init__(self) -> None:
        self._samples: dict[str, _Sample] = {}

    def fill_in(self, queues: list[Queue], dead_range: Callable[[Queue], JobRange]) -> None:
        samples, now = {}, time.monotonic()
        worst = nlargest(_DATED_QUEUES, (each for each in queues if each.dead), key=lambda q: q.dead or 0)
        for place, queue in enumerate(worst):
            needs_cause = place < _SAMPLED_QUEUES
            if not needs_cause and queue.newest_dead_s is not None:
                continue
            sample = self._samples.get(queue.name)
            if sample is None or not sample.holds_for(queue, now) or (needs_cause and not sample.group):
                sample = _sample(queue, dead_range(queue), now, needs_cause=needs_cause)
            samples[queue.name], age_s = sample, now - sample.read_at
            queue.top_failure = sample.group and _aged(sample.group, age_s)
            queue.top_dead = sample.most_dead and _aged(sample.most_dead, age_s)
            if queue.newest_dead_s is None and sample.newest_s is not None:
                queue.newest_dead_s = round(sample.newest_s + age_s, 3)
        self._samples = samples


def _every_job(ranges: list[JobRange], deadline: float) -> Iterator[Job]:
    for job_range in ranges:
        for job in job_range.scan():
            if time.monotonic() > deadline:
                raise TimeoutError
            if job:
                yield job


def _sample(queue: Queue, dead: JobRange, now: float, *, needs_cause: bool) -> _Sample:
    size = min(dead.size, _SAMPLED_FAILURES if needs_cause else _DATED_JOBS)
    jobs = list(filter(None, replace(dead, size=size).scan()))
    groups = group_by_cause(jobs) if needs_cause else []
    for group in groups if dead.size > _SAMPLED_FAILURES else ():
        group.first_seen_s = None
    return _Sample(
        queue.dead, now, least(*(job.age_s for job in jobs)), top_of(groups), other_with_most_dead(groups)
    )


def _aged(group: FailureGroup, seconds: float) -> FailureGroup:
    first, last = (
        None if age is None else round(age + seconds, 3) for age in (group.first_seen_s, group.last_seen_s)
    )
    return replace(group, first_seen_s=first, last_seen_s=last)
