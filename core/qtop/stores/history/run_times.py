"""Each task's usual run time, and whether its latest runs were far slower."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from qtop.model import Queue, SlowTask
from qtop.stores.database import Transaction, columns
from qtop.stores.history.histograms import Histogram, add_to, bucket_of, percentile
from qtop.stores.records import JobOptions, Timing

_HALF_LIFE_S = 7 * 86400
_NEW_USUAL_AFTER_S = 86400
_NAMED_FOR_S = 3600
_TASKS_NAMED = 5
_LEAST_USUAL_RUNS = 2.5  # Three, once they have aged a little.
_SLOWER_BY = 3
_SLOWER_BY_S = 0.5
_FAR_SLOWER_BY = 10
_SLOW_RUNS = 5  # In a row, before a task counts as slow,
_FAR_SLOWER_RUNS = 3
_USUAL_RUNS = 3  # and before it no longer does.
_SELDOM_S = 600  # For a task that runs less often than this, one run is enough.


class RunTimes(Struct):
    """Of successful runs. A streak of slow ones is kept apart, so that it does not pass for usual."""

    usual: Histogram = {}
    streak: Histogram = {}
    streak_began_at: float = 0
    usual_in_a_row: int = 0
    is_slow: bool = False
    last_run_at: float = 0
    aged_at: float = 0

    def add(self, timings: Sequence[Timing], now: float) -> None:
        is_seldom = now - self.last_run_at - timings[0].running_s > _SELDOM_S
        self._age(now)
        limit_s = self._slow_from_s()
        for timing in timings:
            histogram = self.usual
            if timing.running_s >= limit_s:
                histogram, self.usual_in_a_row = self.streak, 0
                self.streak_began_at = self.streak_began_at or now - timing.running_s
            elif self.streak:
                self.usual_in_a_row += timing.attempts
                if is_seldom or not self.is_slow or self.usual_in_a_row >= _USUAL_RUNS:
                    self._end_streak()
            add_to(histogram, {bucket_of(timing.running_s): timing.attempts})
        if runs := sum(self.streak.values()):
            is_far = _median(self.streak) >= _FAR_SLOWER_BY * _median(self.usual)
            self.is_slow |= is_seldom or runs >= (_FAR_SLOWER_RUNS if is_far else _SLOW_RUNS)
        self.last_run_at = now

    def _slow_from_s(self) -> float:
        if sum(self.usual.values()) < _LEAST_USUAL_RUNS:
            return float("inf")
        # The upper quartile spares a task whose runs vary widely.
        return max(_slow_from_s(_median(self.usual)), 2 * (percentile(self.usual, 0.75) or 0))

    def _age(self, now: float) -> None:
        if (passed_s := now - self.aged_at) > _HALF_LIFE_S / 100:
            factor = 0.5 ** (passed_s / _HALF_LIFE_S)
            self.usual = {
                each: count * factor for each, count in self.usual.items() if count * factor > 0.001
            }
            self.aged_at = now
        if sum(self.streak.values()) >= _SLOW_RUNS and now - self.streak_began_at > _NEW_USUAL_AFTER_S:
            self.usual = {}
            self._end_streak()

    def _end_streak(self) -> None:
        add_to(self.usual, self.streak)
        self.streak, self.streak_began_at, self.is_slow = {}, 0, False


class TaskTimes(Struct):
    queue: str
    task: str
    last_run_at: float
    usual_s: float
    p95_s: float
    slow_s: float | None
    slow_since: float


_SELECT = f"SELECT {columns(TaskTimes)} FROM run_times"
_NAMES = (*TaskTimes.__struct_fields__, "runs")
_SAVE = f"""INSERT INTO run_times ({", ".join(_NAMES)}) VALUES ({", ".join(f":{name}" for name in _NAMES)})
    ON CONFLICT (queue, task) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _NAMES[2:])}"""


def add_runs(tx: Transaction, timings: Sequence[Timing]) -> None:
    by_task: dict[tuple[str, str], list[Timing]] = {}
    for timing in timings:
        if timing.succeeded:
            by_task.setdefault((timing.options.queue, timing.options.task), []).append(timing)
    rows = []
    for (queue, task), own in by_task.items():
        stored = tx.values(
            "SELECT runs FROM run_times WHERE queue = :queue AND task = :task", queue=queue, task=task
        )
        times = msgspec.msgpack.decode(stored[0], type=RunTimes) if stored else RunTimes()
        times.add(own, tx.now)
        add_to(every := dict(times.usual), times.streak)
        usual_s, slow_s = _median(times.usual), _median(times.streak) if times.is_slow else None
        summary = TaskTimes(
            queue, task, tx.now, usual_s, percentile(every, 0.95) or 0, slow_s, times.streak_began_at
        )
        rows.append(msgspec.structs.asdict(summary) | {"runs": msgspec.msgpack.encode(times)})
    tx.run_each(_SAVE, rows)


def latest_by_task(tx: Transaction) -> dict[str, TaskTimes]:
    """For a task that runs in several queues, that of the queue where it ran last."""
    return {times.task: times for times in tx.fetch(TaskTimes, f"{_SELECT} ORDER BY last_run_at")}


def add_slow_tasks(tx: Transaction, queues: dict[str, Queue]) -> None:
    sql = f"{_SELECT} INDEXED BY run_times_of_slow_tasks WHERE slow_s IS NOT NULL AND last_run_at > :after"
    slow = tx.fetch(TaskTimes, sql, after=tx.now - _NAMED_FOR_S)
    for times in sorted(slow, key=lambda times: -(times.slow_s or 0) / times.usual_s):
        named = queues[times.queue].slow_tasks if times.queue in queues else None
        if named is not None and len(named) < _TASKS_NAMED:
            named.append(SlowTask(times.task, times.slow_s or 0, times.usual_s, tx.age(times.slow_since)))


def slow_from_s(tx: Transaction, options: JobOptions) -> float:
    """How long a run must take to be slow for its task."""
    sql = "SELECT usual_s FROM run_times WHERE queue = :queue AND task = :task"
    usual = tx.values(sql, queue=options.queue, task=options.task)
    return _slow_from_s(usual[0]) if usual else options.timeout


def _slow_from_s(usual_s: float) -> float:
    return max(usual_s * _SLOWER_BY, usual_s + _SLOWER_BY_S)


def _median(histogram: Histogram) -> float:
    return percentile(histogram, 0.5) or 0
