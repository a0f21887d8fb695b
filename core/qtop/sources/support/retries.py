"""Evidence of failing, from a sample of the jobs that await a retry."""

from msgspec import Struct

from qtop.model import RECENT_S, Activity, Job, Queue, least
from qtop.sources.support.grouping import group_by_cause, top_of

SAMPLED_SCHEDULED = 20


class Retries(Struct):
    jobs: list[Job]  # A sample. Each one's age is the time since it failed.
    keeps_successes: bool  # Whether such a job would leave a record if it succeeded.
    last_success_s: float | None


def add_retry_evidence(queue: Queue, retries: Retries) -> None:
    """Call it after the queue's workers and the top failure among its dead jobs are filled in."""
    ages_s = [job.age_s for job in retries.jobs if job.age_s is not None]
    if not ages_s:
        return
    name_top_retry(queue, retries.jobs)
    is_only_failing = retries.keeps_successes and (
        retries.last_success_s is None or retries.last_success_s > max(RECENT_S, min(ages_s))
    )
    if is_only_failing:
        queue.recent = Activity(RECENT_S, processed=0, failed=sum(age_s <= RECENT_S for age_s in ages_s))
        # With no worker listed, a failure from before the backlog may be that of one that has left.
        if queue.workers or min(ages_s) <= (queue.oldest_wait_s or 0):
            queue.last_end_s = least(queue.last_end_s, *ages_s)


def name_top_retry(queue: Queue, failed: list[Job]) -> None:
    """From a sample. Call it once the top failure among the queue's dead jobs is filled in.

    Of the two causes, one that is going on leads over one that is over, and otherwise the commoner does.
    """
    top, dead = top_of(group_by_cause(failed)), queue.top_failure
    if top is None:
        return
    scale = max(1, (queue.failed or 0) / len(failed))
    if scale > 1:
        top.first_seen_s = None
    rival = (dead.is_recent, dead.count) if dead else (top.is_recent, queue.dead or 0)
    if (top.is_recent, top.count * scale) > rival:
        queue.top_dead, queue.top_failure = queue.top_dead or dead, top
