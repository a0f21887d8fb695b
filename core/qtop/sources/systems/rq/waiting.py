"""How long RQ's jobs have waited, found at a cost that does not grow with the backlog."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.support.samples import scaled
from qtop.sources.systems.rq.keys import Keys
from qtop.sources.systems.rq.registries import Registry

_HEAD = 4
_SPREAD = 4
_SEARCH_SAMPLES = 32
_WHOLE_SHARED_SET = 5000
_SLICE = 100


class Share(Struct):
    """One queue's part of a registry that all queues share."""

    queue: str
    registry: Registry
    jobs: int
    first_due: float | None


def oldest_enqueued(redis: Redis, keys: Keys, sizes: Mapping[str, int]) -> dict[str, float]:
    """For each list, by its key, when its oldest job was enqueued.

    RQ adds a job at either end, so from the head the times fall and then rise. Where a first sample only
    rises, the head is the oldest. Otherwise each round narrows in on the lowest point, sixteenfold.
    """
    oldest: dict[str, float] = {}
    wanted = {
        key: sorted({*range(min(size, _HEAD)), *_spread(range(size), _SPREAD)}) for key, size in sizes.items()
    }
    is_first_round = True
    while wanted:
        sampled, wanted = _enqueue_times(redis, keys, wanted), {}
        for key, by_index in sampled.items():
            indexes = list(by_index)
            times = [time for time in by_index.values() if time is not None]
            if times:
                oldest[key] = min(oldest.get(key, times[0]), *times)
            if is_first_round:
                if len(indexes) < sizes[key] and (len(times) < len(indexes) or times != sorted(times)):
                    wanted[key] = _spread(range(sizes[key]), _SEARCH_SAMPLES)
            elif times and len(indexes) <= indexes[-1] - indexes[0]:
                lowest = list(by_index.values()).index(min(times))
                around = indexes[max(0, lowest - 1) : lowest + 2]
                wanted[key] = _spread(range(around[0], around[-1] + 1), _SEARCH_SAMPLES)
        is_first_round = False
    return oldest


def read_shares(redis: Redis, keys: Keys, sizes: Mapping[Registry, int]) -> list[Share]:
    """Only a job's hash says which queue it is for, so a large registry is divided by an even sample."""
    slices = redis.run_groups({registry: _slice_commands(registry, size) for registry, size in sizes.items()})
    due: dict[Registry, dict[str, str]] = {
        registry: {job_id: score for reply in replies for job_id, score in pairs(reply)}
        for registry, replies in slices.items()
    }
    origins = redis.run_groups(
        {registry: [("HGET", keys.job(job_id), "origin") for job_id in ids] for registry, ids in due.items()}
    )
    shares = []
    for registry, scores in due.items():
        first_due = dict(zip(reversed(origins[registry]), reversed(scores.values()), strict=True))
        scale = sizes[registry] / len(scores) if scores and sizes[registry] > _WHOLE_SHARED_SET else 1
        for queue, jobs in scaled(Counter(filter(None, origins[registry])), scale).items():
            shares.append(Share(queue, registry, jobs, parsing.moment(first_due[queue])))
    return shares


def _slice_commands(registry: Registry, size: int) -> list[Command]:
    if size <= _WHOLE_SHARED_SET:
        return [("ZRANGE", registry.key, 0, _WHOLE_SHARED_SET - 1, "WITHSCORES")]
    starts = _spread(range(size - _SLICE + 1), _WHOLE_SHARED_SET // _SLICE)
    return [("ZRANGE", registry.key, start, start + _SLICE - 1, "WITHSCORES") for start in starts]


def _enqueue_times(
    redis: Redis, keys: Keys, wanted: Mapping[str, list[int]]
) -> dict[str, dict[int, float | None]]:
    """By list and index. None where the job has gone."""
    ids = redis.run_groups({key: [("LINDEX", key, at) for at in indexes] for key, indexes in wanted.items()})
    times = redis.run_groups(
        {key: [("HGET", keys.job(job_id or ""), "enqueued_at") for job_id in ids[key]] for key in ids}
    )
    return {
        key: dict(zip(indexes, map(parsing.iso_moment, times[key]), strict=True))
        for key, indexes in wanted.items()
    }


def _spread(indexes: range, most: int) -> list[int]:
    """Evenly spaced, with both ends."""
    if len(indexes) <= most:
        return list(indexes)
    return [indexes[step * (len(indexes) - 1) // (most - 1)] for step in range(most)]
