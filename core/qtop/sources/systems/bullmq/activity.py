"""What has lately ended in each queue, from the sets of ended jobs and the counters that workers may keep."""

from collections.abc import Sequence

from msgspec import Struct

from qtop.model import RECENT_S, Activity
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.bullmq.keys import Counts

# Workers that keep metrics move their timestamp on at the first job of each minute.
_METRICS_LAG_S = 120


class Endings(Struct):
    last_success_at: float | None = None
    last_death_at: float | None = None
    oldest_success_at: float | None = None
    counted: int | None = None  # Successes, if workers keep metrics.
    counted_at: float | None = None

    def processed_total(self, last_success_at: float | None) -> int | None:
        """Unknown if workers have stopped counting."""
        return self.counted if (last_success_at or 0) - (self.counted_at or 0) <= _METRICS_LAG_S else None


def read_endings(redis: Redis, queues: Sequence[Counts]) -> dict[str, Endings]:
    replies = redis.run_groups({counts.keys.queue: _commands(counts) for counts in queues})
    found = {}
    for counts in queues:
        metrics, *ends = replies[counts.keys.queue]
        counted, counted_at = metrics or (None, None)
        last_death_at, oldest_success_at, last_success_at = (
            parsing.moment(end[1], 1000) if end else None for end in ends
        )
        found[counts.keys.queue] = Endings(
            last_success_at,
            last_death_at,
            oldest_success_at,
            parsing.count(counted),
            parsing.moment(counted_at, 1000),
        )
    return found


def _commands(counts: Counts) -> list[Command]:
    ranks = ("failed", -1), ("completed", 0), ("completed", -1)
    return [
        ("HMGET", counts.keys("metrics:completed"), "count", "prevTS"),
        *(("ZRANGE", counts.keys(name), rank, rank, "WITHSCORES") for name, rank in ranks),
    ]


def read_kept_activity(
    redis: Redis, queues: Sequence[Counts], endings: dict[str, Endings], now: float
) -> dict[str, Activity]:
    """For Bull, which has no stream. Retention may remove the oldest, so the window begins where they do."""
    windows = {}
    for counts in queues:
        kept_s = parsing.since(endings[counts.keys.queue].oldest_success_at, now)
        if counts.completed or counts.failed:
            windows[counts.keys] = min(kept_s or RECENT_S, RECENT_S)
    replies = redis.run_groups(
        {
            keys: [
                ("ZCOUNT", keys(name), int((now - window_s) * 1000) - 1, "+inf")
                for name in ("completed", "failed")
            ]
            for keys, window_s in windows.items()
        }
    )
    return {
        keys.queue: Activity(
            windows[keys], processed=processed if endings[keys.queue].last_success_at else None, failed=failed
        )
        for keys, (processed, failed) in replies.items()
    }
