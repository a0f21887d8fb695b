"""A target at one moment: its workers and queues."""

from typing import Literal, get_args

from msgspec import Struct

from qtop.model.alerts import Alert, Status
from qtop.model.jobs import FailureGroup, RunningJob
from qtop.text import short_duration

# Worst first.
Verdict = Literal["no_workers", "not_consuming", "stuck", "failing", "saturated", "paused", "unknown", "ok"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
UNKNOWN_QUEUE = "(unknown queue)"  # For jobs that do not say which they are in.
LISTED_STALE_S = 600  # A worker that its system has forgotten.
_EVENTS_WHEN_BUSY = 20
_BRIEF_S = 30

Trend = Literal["growing", "draining", "steady"]


class Worker(Struct, gc=False):
    id: str
    name: str
    queues: tuple[str, ...]
    status: Literal["active", "stale"]
    active_jobs: int | None = None
    processed: int | None = None
    failed: int | None = None
    last_seen_s: float | None = None
    uptime_s: float | None = None
    concurrency: int | None = None
    hostname: str | None = None
    pid: int | None = None
    registered_at: str | None = None
    jobs: tuple[RunningJob, ...] | None = None  # The few that it has been running longest.
    quiet: bool | None = None  # It finishes its jobs, and takes no more.

    @property
    def condition(self) -> str:
        return "quiet" if self.quiet and self.status == "active" else self.status


class Summary(Struct):
    total: int | None = None
    active: int | None = None
    stale: int | None = None
    active_jobs: int | None = None

    @classmethod
    def of(cls, workers: list[Worker]) -> "Summary":
        stale = [worker.active_jobs or 0 for worker in workers if worker.status == "stale"]
        active = [worker.active_jobs for worker in workers if worker.status == "active"]
        return cls(len(workers), len(active), len(stale), total([*active, *stale]))


class Activity(Struct):
    """What happened in a queue over the last `window_s`. `failed` counts attempts."""

    window_s: float
    enqueued: int | None = None
    processed: int | None = None
    failed: int | None = None
    growth: int | None = None  # The change in pending jobs.

    @property
    def events(self) -> int:
        return (self.enqueued or 0) + (self.processed or 0) + (self.failed or 0)

    @property
    def is_brief(self) -> bool:
        """Too short to rule failures out."""
        return self.window_s < _BRIEF_S

    @property
    def is_busy(self) -> bool:
        """Otherwise a rate over a few seconds is mostly noise."""
        return self.events >= _EVENTS_WHEN_BUSY


class Totals(Struct, kw_only=True):
    """Running totals, from a system that counts only all of its queues together."""

    processed: int
    failed: int  # Attempts.
    lag_s: float  # Workers add to them this often.
    may_hide_failures: bool = False  # Only a second poll can tell whether jobs are failing now.
    by_task: dict[str, Activity] = {}  # The few that have lately failed most.
    recent: Activity | None = None  # Where the source leaves it unknown, from earlier polls.
    rate_out: float | None = None  # From `recent`.


class TaskShare(Struct):
    task: str
    pending: int
    served: bool | None = None  # Whether a live worker of this queue knows the task.
    scheduled: int = 0  # Those that are not yet due, retries included.


class SlowTask(Struct):
    """A task whose latest runs all took much longer than its usual one."""

    task: str
    run_s: float
    usual_s: float
    slow_for_s: float = 0

    @property
    def evidence(self) -> str:
        return f"{self.task} takes {short_duration(self.run_s)}, usually {short_duration(self.usual_s)}"


class Queue(Struct):
    """The facts about one queue."""

    name: str
    paused: bool | None = None
    pending: int | None = None
    scheduled: int | None = None
    processing: int | None = None
    processed: int | None = None
    failed: int | None = None
    dead: int | None = None
    cancelled: int | None = None
    other_states: dict[str, int] = {}  # Counts in states that qtop has no word for.
    oldest_wait_s: float | None = None
    paused_by: str | None = None
    paused_at: str | None = None
    paused_s: float | None = None

    # Running totals. They may restart from zero.
    enqueued_total: int | None = None
    processed_total: int | None = None
    failed_total: int | None = None

    # Evidence for the health rules.
    claimable: int | None = None  # Pending jobs that nothing holds back.
    held_by: str | None = None  # What holds back the others, to follow "held by": "a rate limit".
    claimable_wait_s: float | None = None
    last_start_s: float | None = None
    last_end_s: float | None = None
    newest_dead_s: float | None = None  # Since the latest of its dead jobs died.
    tasks: list[TaskShare] | None = None  # The few with the most pending jobs, and any that nobody serves.
    running: list[RunningJob] | None = None  # The few that are nearest to, or furthest past, their limit.
    top_failure: FailureGroup | None = None  # The largest group, among the recent ones if there are any.
    top_dead: FailureGroup | None = None  # The group with most dead jobs, where that is another.
    # Of a task that has had no success in the last minute. It counts the jobs that have failed since its
    # last one, and will be tried again.
    failing_task: FailureGroup | None = None
    hides_failures: bool | None = None  # Its jobs are run, and could fail without being seen to.
    slow_tasks: list[SlowTask] | None = None  # The few that have slowed most.

    # Where the source leaves these unknown, they are worked out from worker rows and earlier polls.
    workers: int | None = None
    idle_workers: int | None = None
    quiet_workers: int | None = None  # They are not among `workers`.
    recent: Activity | None = None  # About a minute.
    latest: Activity | None = None  # About ten seconds.
    unchanged_s: float | None = None  # For how long there has been work, and none was seen to start or end.
    watched_s: float | None = None  # For how long its polls have been compared.
    counts_moved_s: float | None = None  # Since the counts last showed a job starting or ending.
    processed_at_most: float | None = None  # Within `recent`, going by the totals of all queues together.
    awaits_totals: bool | None = None  # Those totals will give `processed_at_most`, but have yet to.
    workers_gone_s: float | None = None  # Since its last listed worker was found to have gone.
    unlisted_work_s: float | None = None  # With no listed worker: since some other started or ended a job.


class JudgedQueue(Queue):
    """A queue with what the health rules make of it. Rates are per second."""

    rate_in: float | None = None
    rate_out: float | None = None
    drain_s: float | None = None
    trend: Trend | None = None
    verdict: Verdict = "unknown"
    evidence: str = ""


class Snapshot(Struct, kw_only=True):
    """The facts about a target at one moment, with any alerts that only its source can raise."""

    schema: int = 1
    timestamp: str
    target: str = ""
    kind: str
    summary: Summary
    workers: list[Worker] | None  # None where the system has no per-worker rows.
    queues: list[Queue]
    alerts: list[Alert] = []
    max_workers: int | None = None
    worker_lifetime_s: float | None = None
    listened_s: float | None = None  # Where failures are only heard as they happen: for how long so far.
    store_exists: bool = True  # False where the engine's store is still to be made.
    only_listed_workers: bool = False  # True where a worker cannot take a job without being listed.
    workers_name_queues: bool = True  # False where a worker may serve queues that its row leaves out.
    totals: Totals | None = None
    # Where a killed worker leaves only its id, and not when it died. Earlier polls give it its row.
    vanished_workers: list[str] | None = None


class JudgedSnapshot(Snapshot, kw_only=True):
    """What every view shows: the facts, with verdicts, alerts and a headline."""

    queues: list[JudgedQueue]  # type: ignore[assignment]  # Nothing adds a plain Queue to it.
    status: Status = "ok"  # That of the worst alert that nobody has acknowledged.
    message: str = ""  # The headline.
    headline_queue: str | None = None  # The queue that it is about.
    context: str | None = None  # The name that the target has in the settings.

    @property
    def unacknowledged(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.acknowledged_by is None]

    def lapsed(self, severities: dict[str, str]) -> list[str]:
        """Of the alerts that were acknowledged at these severities, those that have ended or got worse."""
        firing = {alert.key: alert for alert in self.alerts}
        return [key for key, was in severities.items() if key not in firing or firing[key].is_worse_than(was)]


class QueueStatus(Struct, rename="camel"):
    """The whole target in five figures, in Helix Swarm's shape."""

    tasks: int | None
    future_tasks: int | None
    workers: int | None
    max_workers: int | None
    worker_lifetime: str | None

    @classmethod
    def of(cls, snapshot: Snapshot) -> "QueueStatus":
        queues, lifetime = snapshot.queues, snapshot.worker_lifetime_s
        scheduled = total([queue.scheduled for queue in queues])
        return cls(
            total([queue.pending for queue in queues]),
            None if scheduled is None else scheduled + sum(queue.failed or 0 for queue in queues),
            snapshot.summary.active,
            snapshot.max_workers,
            None if lifetime is None else f"{lifetime:.10g}s",
        )


def total(counts: list[int | None]) -> int | None:
    """The sum, which is unknown if any part is."""
    return None if None in counts else sum(count or 0 for count in counts)


def least(*ages: float | None) -> float | None:
    """The smallest of those that are known."""
    return min((age for age in ages if age is not None), default=None)


def greatest(*ages: float | None) -> float | None:
    """The largest of those that are known."""
    return max((age for age in ages if age is not None), default=None)
