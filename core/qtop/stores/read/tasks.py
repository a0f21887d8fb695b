"""What each task is, and how it has been doing."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from qtop.masking import mask_text
from qtop.model import TaskInfo
from qtop.stores.counters import CounterRow
from qtop.stores.database import Operations, Transaction, reads
from qtop.stores.history.run_times import latest_by_task
from qtop.stores.read.lanes import lane_counts, oldest_by_lane
from qtop.stores.records import JobOptions, Schedule
from qtop.stores.states import TIMED
from qtop.text import timestamp

_SUMMED = {
    **{state: state for state in ("pending", "scheduled", "processing", "failed", "dead")},
    "processed_total": "succeeded",
    "failed_total": "failed_attempts",
}


class Tasks(Operations):
    @reads
    def add_facts(self, tx: Transaction, tasks: Iterable[TaskInfo]) -> None:
        lanes: defaultdict[str, list[CounterRow]] = defaultdict(list)
        for lane, counts in lane_counts(tx).items():
            lanes[tx.options(lane).task].append(counts)
        due: defaultdict[str, list[float]] = defaultdict(list)
        for state in TIMED:
            for lane, due_at in oldest_by_lane(tx, state).items():
                due[tx.options(lane).task].append(due_at)
        schedules = {
            task: (msgspec.json.decode(definition, type=Schedule), due_at)
            for task, definition, due_at in tx.rows("SELECT task, definition, due_at FROM schedules")
        }
        run_times = latest_by_task(tx)
        for task in tasks:
            own = lanes[task.name]
            for field, column in _SUMMED.items():
                setattr(task, field, sum([getattr(counts, column) for counts in own]))
            task.last_success_at = _time(max([counts.last_success_at for counts in own], default=0))
            task.last_failure_at = _time(max([counts.last_failure_at for counts in own], default=0))
            task.next_run_at = _time(min(due[task.name], default=0))
            if task.name in schedules:  # It is the one in force, whatever this host's settings say.
                schedule, due_at = schedules[task.name]
                task.cron, task.timezone = schedule.options.cron, schedule.timezone
                task.next_run_at = _time(min([due_at, *due[task.name]]))
            if times := run_times.get(task.name):
                task.run_p50_s, task.run_p95_s, task.slow_run_s = times.usual_s, times.p95_s, times.slow_s


def task_info(options: JobOptions, keep_processed: float | None) -> TaskInfo:
    return TaskInfo(
        name=options.task,
        kind=options.kind,
        queue=options.queue,
        retries=options.retries,
        retry_delay_s=options.retry_delay,
        timeout_s=options.timeout,
        priority=options.priority,
        coalesce=options.coalesce,
        debounce_s=options.debounce,
        lock=options.lock,
        keep_s=options.keep_s(keep_processed),
        rate=options.rate,
        cron=options.cron,
        timezone=options.timezone,
        expires_s=options.expires,
        on_success=list(map(mask_text, options.on_success)),
        on_failure=list(map(mask_text, options.on_failure)),
    )


def _time(at: float) -> str | None:
    return timestamp(at) if at else None
