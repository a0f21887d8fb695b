"""How fast a queue fills and drains."""

from qtop.model import Activity, JudgedQueue

# A backlog that changes by no more than this many jobs, or this share of the traffic, is steady.
NOISE_JOBS = 2
_NOISE_SHARE = 0.02
# A burst is over once the short window lacks this many events that its rate predicts, or after this long.
_MISSED_EVENTS = 3
_STOPPED_AFTER_S = 30


def set_rates(queue: JudgedQueue) -> None:
    """Fill in its rates, trend and time to drain."""
    window = queue.latest if queue.latest and queue.latest.is_busy else queue.recent
    if window is None or window.window_s <= 0:
        return
    queue.rate_in, queue.rate_out = (
        _rate(window, queue.latest, "enqueued"),
        _rate(window, queue.latest, "processed"),
    )
    if queue.rate_out and not queue.processing and (queue.last_end_s or 0) > _STOPPED_AFTER_S:
        queue.rate_out = 0
    if window.growth is None:
        return
    growth = window.growth
    # The long window still holds a burst that has ended, so prefer the short one then.
    if growth > 0 and queue.latest and queue.latest.growth is not None and queue.latest.growth <= 0:
        window, growth = queue.latest, queue.latest.growth
    if not queue.pending or abs(growth) <= max(NOISE_JOBS, _NOISE_SHARE * window.events):
        queue.trend = "steady"
    elif growth > 0:
        queue.trend = "growing"
    else:
        queue.trend = "draining"
        queue.drain_s = round(queue.pending / -growth * window.window_s, 1)


def _rate(window: Activity, latest: Activity | None, field: str) -> float | None:
    if (count := getattr(window, field)) is None:
        return None
    rate: float = count / window.window_s
    has_stopped = latest and getattr(latest, field) == 0 and rate * latest.window_s >= _MISSED_EVENTS
    return 0 if has_stopped else round(rate, 3)
