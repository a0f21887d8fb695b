"""When a schedule would run that is in this host's settings, but that no supervisor has loaded."""

import time
from collections.abc import Iterable

from qtop.model import TaskInfo
from qtop.monitor import Monitor
from qtop.text import timestamp


def schedule_previews(monitor: Monitor, tasks: Iterable[TaskInfo]) -> dict[str, str]:
    """The next time of each, by task. Another schedule may be in force for it."""
    previews = {}
    for task in tasks if monitor.target.is_store else ():
        if (own := monitor.settings.tasks.get(task.name)) and own.cron:
            from qtop.cron import checked_cron, checked_timezone, next_tick

            cron, zone = checked_cron(own.cron), own.timezone and checked_timezone(own.timezone)
            if not task.next_run_at or task.cron != cron or zone not in (None, task.timezone):
                previews[task.name] = timestamp(next_tick(cron, zone, time.time()))
    return previews
