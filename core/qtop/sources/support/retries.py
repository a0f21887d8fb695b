"""Evidence of failing from systems that keep a job which awaits a retry among their scheduled jobs."""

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
