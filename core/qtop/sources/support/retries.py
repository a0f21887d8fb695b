"""Evidence of failing, from a sample of the jobs that await a retry."""

from msgspec import Struct

from qtop.model import Activity, Job, Queue, least
from qtop.sources.support.failures import group_by_cause

SAMPLED_SCHEDULED = 20
_RECENT_S = 60


class Retries(Struct):
    jobs: list[Job]  # A sample. Each one's age is the time since it failed.
    keeps_successes: bool  # Whether such a job would leave a record if it succeeded.
    last_success_s: float | None


def add_retry_evidence(queue: Queue, retries: Retries) -> None:
    """Call it after the queue's workers and the top failure among its dead jobs are filled in."""
    ages_s = [job.age_s for job in retries.jobs if job.age_s is not None]
    if not ages_s:
        return
    top = group_by_cause(retries.jobs)[0]
    is_only_failing = retries.keeps_successes and (
        retries.last_success_s is None or retries.last_success_s > max(_RECENT_S, min(ages_s))
    )
    if top.count > (queue.top_failure.count if queue.top_failure else queue.dead or 0):
        queue.top_dead, queue.top_failure = queue.top_failure, top
    if is_only_failing:
        queue.recent = Activity(_RECENT_S, processed=0, failed=sum(age_s <= _RECENT_S for age_s in ages_s))
        # With no worker listed, a failure from before the backlog may be that of one that has left.
        if queue.workers or min(ages_s) <= (queue.oldest_wait_s or 0):
            queue.last_end_s = least(queue.last_end_s, *ages_s)


def name_top_retry(queue: Queue, failed: list[Job]) -> None:
    """Their commonest cause leads, unless that of the dead jobs is newer. Call it once that is filled in."""
    top, dead = next(iter(group_by_cause(failed)), None), queue.top_failure
    if top is None or (dead and (dead.last_seen_s or 0) < (top.last_seen_s or 0)):
        return
    if len(failed) < (queue.failed or 0):
        top.first_seen_s = None
    queue.top_dead, queue.top_failure = dead, top
