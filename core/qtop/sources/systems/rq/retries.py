"""RQ's jobs that await a retry. They are scheduled jobs that have ended once; RQ keeps no error for them."""

from collections.abc import Sequence

from qtop.model import Job, least
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.support.retries import SAMPLED_SCHEDULED, Retries
from qtop.sources.systems.rq.descriptions import parse_call
from qtop.sources.systems.rq.keys import Keys

_FIELDS = ("retries_left", "repeats_left", "ended_at", "result_ttl", "description")
_USUAL_RESULT_TTL_S = 500


def read_retries(redis: Redis, keys: Keys, queues: Sequence[str], now: float) -> dict[str, Retries]:
    soonest = redis.run([("ZRANGE", keys.registry("scheduled", q), 0, SAMPLED_SCHEDULED - 1) for q in queues])
    ids = {queue: found or [] for queue, found in zip(queues, soonest, strict=True)}
    rows = redis.run_groups({q: [("HMGET", keys.job(job_id), *_FIELDS) for job_id in ids[q]] for q in ids})
    retries: dict[str, Retries] = {}
    newest_results: dict[str, list[Command]] = {}
    for queue in queues:
        for job_id, row in zip(ids[queue], rows[queue], strict=True):
            retries_left, repeats_left, ended_at, result_ttl, description = row or [None] * len(_FIELDS)
            if retries_left is None or repeats_left is not None or not ended_at:
                continue
            task, age_s = (
                parse_call(description or "?").task,
                parsing.since(parsing.iso_moment(ended_at), now),
            )
            job = Job(id=job_id, task=task, queue=queue, state="failed", age_s=age_s)
            # Zero keeps no result. Below zero keeps them for ever, and so in no order.
            ttl_s = _USUAL_RESULT_TTL_S if result_ttl is None else parsing.number(result_ttl)
            retries.setdefault(queue, Retries([], bool(ttl_s), None)).jobs.append(job)
            # A result's score is its expiry, so the highest may be an old one that is kept for longer.
            finished = keys.registry("finished", queue)
            newest_results[queue] = [
                ("ZREVRANGEBYSCORE", finished, highest, 0, "LIMIT", 0, 1)
                for highest in ("(+inf", now + (ttl_s or 0) + 1)
            ]
    ends = redis.run_groups(
        {
            queue: [("HGET", keys.job(found[0]), "ended_at") for found in replies if found]
            for queue, replies in redis.run_groups(newest_results).items()
        }
    )
    for queue, times in ends.items():
        retries[queue].last_success_s = least(
            *(parsing.since(parsing.iso_moment(each), now) for each in times)
        )
    return retries
