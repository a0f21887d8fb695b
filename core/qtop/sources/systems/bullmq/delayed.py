"""Tells the delayed jobs that await a retry from those that are scheduled, which only their hashes can."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from qtop.model import State
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.support.samples import SampleCache
from qtop.sources.systems.bullmq.keys import DELAYED_SCORE_PER_S, Counts

MOST_TOLD_APART = 5000  # Of one queue in a list, and of all together in a poll.


class DelayedJob(Struct, gc=False):
    id: str
    due: float | None
    state: State


def read_delayed(redis: Redis, queues: Sequence[Counts]) -> dict[str, list[DelayedJob]]:
    """By queue, soonest first. Those that are late count as pending, and are left out."""
    pages = redis.run(
        [("ZRANGE", each.keys("delayed"), each.late, each.delayed - 1, "WITHSCORES") for each in queues]
    )
    scores = {each.keys: dict(pairs(page)) for each, page in zip(queues, pages, strict=True) if page}
    have_failed = redis.run_groups(
        {keys: [("HEXISTS", keys(job_id), "failedReason") for job_id in ids] for keys, ids in scores.items()}
    )
    return {
        keys.queue: [
            DelayedJob(job_id, parsing.moment(score, DELAYED_SCORE_PER_S), "failed" if has else "scheduled")
            for (job_id, score), has in zip(scores[keys].items(), replies, strict=True)
        ]
        for keys, replies in have_failed.items()
    }


class RetryCounts:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.cache: SampleCache[dict[str, int]] = SampleCache()

    def read(self, queues: Sequence[Counts]) -> dict[str, int]:
        """By queue. Where there are too many delayed jobs, the queues with most are left out."""
        chosen, size = [], 0
        for counts in sorted(queues, key=lambda each: each.not_due):
            if size + counts.not_due <= MOST_TOLD_APART:
                chosen.append(counts)
                size += counts.not_due
        counted = self.cache.get(None, size, partial(self._count, [each for each in chosen if each.not_due]))
        return {
            name: min(counted.get(name, 0), each.not_due)
            for each in chosen
            if (name := each.keys.queue) in counted or not each.not_due
        }

    def _count(self, queues: Sequence[Counts]) -> dict[str, int]:
        delayed = read_delayed(self._redis, queues)
        return {name: sum(job.state == "failed" for job in jobs) for name, jobs in delayed.items()}
