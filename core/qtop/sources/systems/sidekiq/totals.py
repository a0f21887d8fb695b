"""How many jobs Sidekiq has run, for all queues together. Its "processed" includes failed attempts."""

from collections import Counter
from datetime import UTC, datetime

from qtop.model import Activity, Totals
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.systems.sidekiq.keys import Keys
from qtop.sources.systems.sidekiq.processes import Process

_BEAT_S, _BEAT_BEFORE_7_S = 10, 5
_NAMED_TASKS = 10


def read_totals(redis: Redis, keys: Keys, processes: list[Process], now: float) -> Totals:
    moments = [datetime.fromtimestamp(now - ago_s, UTC) for ago_s in (60, 0)]
    counters = ["stat:processed", "stat:failed", *(f"stat:failed:{at:%Y-%m-%d}" for at in moments)]
    counts, *minutes = redis.run(
        [
            ("MGET", *map(keys.of, counters)),
            *(("HGETALL", keys.of(name)) for at in moments for name in _minute_keys(at)),
        ]
    )
    attempts, failed, *failed_today = (parsing.count(each) or 0 for each in counts)
    are_old = [each.is_before_7 for each in processes if each.is_live]
    totals = Totals(
        processed=max(0, attempts - failed),
        failed=failed,
        lag_s=_BEAT_BEFORE_7_S if all(are_old) else _BEAT_S,
        may_hide_failures=any(are_old) and any(failed_today),
    )
    if any(minutes) and not any(are_old):
        _add_recent(totals, minutes, round(60 + now % 60, 3))
    return totals


def _minute_keys(at: datetime) -> tuple[str, str]:
    """As Sidekiq 7 and 8 spell them."""
    return f"j|{at:%Y%m%d}|{at.hour}:{at.minute}", f"j|{at:%y%m%d}|{at.hour}:{at:%M}"


def _add_recent(totals: Totals, minutes: list[list[str] | None], window_s: float) -> None:
    attempts: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for fields in minutes:
        for field, value in pairs(fields):
            task, _, figure = field.rpartition("|")
            if figure in ("p", "f"):
                (attempts if figure == "p" else failed)[task] += parsing.count(value) or 0

    def activity(tried: int, failures: int) -> Activity:
        return Activity(window_s, processed=max(0, tried - failures), failed=failures)

    totals.recent = activity(attempts.total(), failed.total())
    totals.by_task = {
        task: activity(attempts[task], count) for task, count in failed.most_common(_NAMED_TASKS)
    }
