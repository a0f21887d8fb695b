"""What totals tell where they cover all queues together."""

from collections.abc import Sequence

from msgspec.structs import replace

from qtop.config import AlertSettings
from qtop.health.verdicts import fails_often
from qtop.model import Activity, JudgedQueue, Totals
from qtop.text import cut, duration

# Totals rise in steps. Over fewer, a rate is mostly a matter of where the window's ends fall.
_STEPS_FOR_A_RATE = 3


def with_rate(totals: Totals) -> Totals:
    recent = totals.recent
    if recent is None or recent.processed is None or recent.window_s < _STEPS_FOR_A_RATE * totals.lag_s:
        return totals
    return replace(totals, rate_out=round(recent.processed / recent.window_s, 3))


def bound_successes(queues: Sequence[JudgedQueue], totals: Totals) -> None:
    """No queue has had more successes than all have, so a few failures among many jobs are no surge."""
    overall = totals.recent
    for queue in queues:
        if overall and queue.recent:
            queue.processed_at_most = round(
                (overall.processed or 0) * queue.recent.window_s / overall.window_s
            )
        elif overall is None:
            queue.awaits_totals = True


def overall_surge(totals: Totals, limits: AlertSettings) -> str | None:
    """It also sees jobs that fail and leave no record."""
    for task, recent in totals.by_task.items():
        if surge := _surge(recent, limits):
            return f"{cut(task, 120)}: {surge}"
    surge = _surge(totals.recent, limits) if totals.recent else None
    return surge and f"all queues together: {surge}"


def _surge(recent: Activity, limits: AlertSettings) -> str | None:
    if not recent.failed or recent.processed is None or not fails_often(recent, limits):
        return None
    share = recent.failed / (recent.failed + recent.processed)
    if share < limits.failure_share:
        return None
    return f"{share:.0%} failing, {recent.failed:,} in {duration(recent.window_s)}"
