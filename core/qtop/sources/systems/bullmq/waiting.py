"""How long jobs have waited and what holds them back, at a cost that does not grow with the backlog."""

from collections import defaultdict
from collections.abc import Sequence

from qtop.model import Queue
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.retries import SAMPLED_SCHEDULED, Retries
from qtop.sources.systems.bullmq.jobs import JobHash, read_hashes, read_listed
from qtop.sources.systems.bullmq.keys import DELAYED_SCORE_PER_S, Counts, Keys

_SCORES_PER_PRIORITY = 2**32


def read_waits(redis: Redis, queues: Sequence[Counts], now: float) -> dict[str, float]:
    """By queue, the longest that is certain. The hash of a retried job or a flow's parent does not tell."""
    ends = [
        (counts.keys, job_id)
        for counts in queues
        for each in counts.lists
        for job_id in {*each.head, *each.last}
    ]
    ends += _oldest_prioritized(redis, queues)
    fresh = [job for job in read_hashes(redis, ends) if job and not job.has_run]
    parents = redis.run([("EXISTS", *map(job.keys, _results_of_children(job))) for job in fresh])
    dues = [(job.keys, job.first_due) for job, is_parent in zip(fresh, parents, strict=True) if not is_parent]
    late = [counts.keys for counts in queues if counts.late]
    firsts = redis.run([("ZRANGE", keys("delayed"), 0, 0, "WITHSCORES") for keys in late])
    dues += (
        (keys, parsing.moment(first[1], DELAYED_SCORE_PER_S))
        for keys, first in zip(late, firsts, strict=True)
        if first
    )
    waits: dict[str, float] = {}
    for keys, due in dues:
        if (wait_s := parsing.since(due, now)) is not None:
            waits[keys.queue] = max(wait_s, waits.get(keys.queue, 0))
    return waits


def _results_of_children(job: JobHash) -> list[str]:
    return [f"{job.id}:{name}" for name in ("processed", "failed", "unsuccessful")]


def _oldest_prioritized(redis: Redis, queues: Sequence[Counts]) -> list[tuple[Keys, str]]:
    """The first of the highest priority, and of the lowest, which is the one that starves."""
    sets = [
        (each.keys, "priority", 1) if each.is_bull else (each.keys, "prioritized", _SCORES_PER_PRIORITY)
        for each in queues
        if each.prioritized or (each.is_bull and each.lists)
    ]
    lasts = redis.run([("ZRANGE", keys(name), -1, -1, "WITHSCORES") for keys, name, _ in sets])
    floors = [
        (keys, name, floor)
        for (keys, name, step), last in zip(sets, lasts, strict=True)
        if last
        for floor in (0, (parsing.count(last[1]) or 0) // step * step)
    ]
    firsts = redis.run(
        [("ZRANGEBYSCORE", keys(name), floor, "+inf", "LIMIT", 0, 1) for keys, name, floor in floors]
    )
    return [(keys, ids[0]) for (keys, *_), ids in zip(floors, firsts, strict=True) if ids]


def add_limits(redis: Redis, queues: Sequence[tuple[Queue, Counts]]) -> None:
    """Marks the backlogs that a limit explains. Call it after the workers are counted."""
    backlogs = [(queue, counts) for queue, counts in queues if queue.pending and not queue.paused]
    started = redis.run([("GET", counts.keys("limiter")) for _, counts in backlogs])
    for (queue, counts), in_window in zip(backlogs, map(parsing.count, started), strict=True):
        if counts.concurrency and counts.active >= counts.concurrency:
            queue.claimable, queue.held_by = 0, f"its concurrency limit of {counts.concurrency:,}"
        # Where only workers know the limit, one that has a free slot shows that it is reached.
        elif in_window and (in_window >= counts.rate_limit if counts.rate_limit else queue.idle_workers != 0):
            queue.claimable, queue.held_by = 0, "a rate limit"


def read_retries(redis: Redis, queues: Sequence[Counts], now: float) -> dict[str, Retries]:
    """By queue, the failed jobs among the delayed ones that are due soonest."""
    delayed = [counts.keys for counts in queues if counts.delayed]
    soonest = redis.run([("ZRANGE", keys("delayed"), 0, SAMPLED_SCHEDULED - 1) for keys in delayed])
    sample = [(keys, job_id) for keys, ids in zip(delayed, soonest, strict=True) for job_id in ids or ()]
    have_failed = redis.run([("HEXISTS", keys(job_id), "failedReason") for keys, job_id in sample])
    failed: dict[str, list[JobHash]] = defaultdict(list)
    for job in read_listed(redis, [each for each, has in zip(sample, have_failed, strict=True) if has]):
        if job:
            failed[job.keys.queue].append(job)
    return {queue: _retries(jobs, now) for queue, jobs in failed.items()}


def _retries(hashes: list[JobHash], now: float) -> Retries:
    # So that each one's age is the time since its last attempt.
    jobs = [job.job("failed", now, job.moment("processedOn")) for job in hashes]
    is_removed = any(_is_removed(job.options.get("removeOnComplete", False)) for job in hashes)
    return Retries(jobs, keeps_successes=not is_removed, last_success_s=None)


def _is_removed(option: object) -> bool:
    """Bull and BullMQ take `true`, or how many jobs to keep, or for how long."""
    return option is True or (option is not False and parsing.record(option).get("count", option) == 0)
