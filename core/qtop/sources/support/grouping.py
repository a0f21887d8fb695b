"""Groups failed jobs by cause."""

from collections.abc import Iterable
from typing import NamedTuple

from qtop.causes import cause_of
from qtop.masking import mask_job
from qtop.model import FailureGroup, Job
from qtop.sources.support.job_times import failed_ago_s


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


def top_of(groups: Iterable[FailureGroup]) -> FailureGroup | None:
    """A cause that is going on leads over one that is over, and otherwise the commoner does."""
    return max(groups, key=lambda group: (group.is_recent, group.count), default=None)


def other_with_most_dead(groups: list[FailureGroup]) -> FailureGroup | None:
    """None if that is the top one."""
    top = top_of(groups)
    most = max(groups, key=lambda group: (group.dead, group is top), default=None)
    return most if most and most.dead and most is not top else None


def cause_of_job(job: Job) -> str:
    return str(cause_of(job.task, job.error or "", [job.args, job.kwargs]))
