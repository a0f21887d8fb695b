"""What sources report, and what the health rules make of it.

Field names are the public JSON keys; None always means "unknown".
Ages (`*_s`) are seconds on the source's clock at the time of reading. Times (`*_at`) are ISO 8601 in UTC.
"""

import re
from typing import Any, Literal, get_args

from msgspec import Struct

from qtop.text import short_duration

State = Literal["scheduled", "pending", "processing", "processed", "failed", "dead", "cancelled"]
STATES: tuple[State, ...] = get_args(State)
STATE_WORDS: dict[str, State] = {**{state: state for state in STATES}, "running": "processing"}  # As typed.

# Worst first.
Verdict = Literal["no_workers", "not_consuming", "stuck", "failing", "saturated", "paused", "unknown", "ok"]
Rule = Literal[
    "store", "no_workers", "not_consuming", "dead_jobs", "failure_rate", "stuck", "wait", "stale_workers"
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
RULES: tuple[Rule, ...] = get_args(Rule)

UNREACHABLE = "unreachable"  # The rule by which `qtop watch` tells of a target that it cannot poll.
ALL_QUEUES = ""  # Stands for a queue's name where figures are those of `Totals`.
UNKNOWN_QUEUE = "(unknown queue)"  # For jobs that do not say which they are in.
_WORDS_OF_A_FAULT = 4
LISTED_STALE_S = 600  # A worker that its system has forgotten.
RECENT_S = 60  # What the health rules count as recent.

Trend = Literal["growing", "draining", "steady"]
Status = Literal["ok", "warning", "critical"]
Ability = Literal["workers", "jobs", "failures", "log", "tasks", "history", "enqueue", "register", "ack"]
Series = Literal["queue", "task"]
Level = Literal["info", "ok", "warning", "critical"]


class RunningJob(Struct):
    id: int | str
    task: str
    running_s: float
    warn_after_s: float | None = None
    worker: str | None = None
    orphaned: bool | None = None  # Its worker is lost, so it is due to be requeued.
    # Where only its fetch is known, and not when: the longest that it can have been held.
    # `running_s` then counts from the first poll that saw it.
    held_at_most_s: float | None = None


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


class FailureGroup(Struct, kw_only=True):
    """Failed and dead jobs of one task that share a cause. `error` is a recent example."""

    cause: str
    task: str
    error: str
    queues: list[str]
    count: int
    dead: int
    first_seen_s: float | None = None
    last_seen_s: float | None = None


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
    top_failure: FailureGroup | None = None
    top_dead: FailureGroup | None = None  # The group with most dead jobs, where that is another.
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


class Alert(Struct):
    rule: str  # One of RULES, unless it comes from a newer qtop.
    severity: Literal["warning", "critical"]
    queue: str | None
    message: str
    since: str | None = None
    firing_s: float | None = None
    acknowledged_by: str | None = None
    acknowledged_until: str | None = None
    subject: str | None = None  # Which node or system it is about, where its words would not tell.

    @property
    def key(self) -> str:
        """The same from poll to poll."""
        words = [self.subject] if self.subject else []
        if self.rule == "store" and not (words or self.queue):
            words = re.sub(r"[\d,.]+", "", self.message).split()[:_WORDS_OF_A_FAULT]
        return " ".join([self.rule, self.queue or "", *words])

    def is_worse_than(self, severity: str) -> bool:
        return (severity, self.severity) == ("warning", "critical")


class AckRequest(Struct, forbid_unknown_fields=True):
    """To keep a rule's alerts out of the status for so long. 0 s withdraws that."""

    rule: str
    queue: str | None = None  # None is any. "" is only the alert that is about no queue.
    for_s: float = 4 * 3600
    actor: str | None = None

    def covers(self, alert: Alert) -> bool:
        return alert.rule == self.rule and self.queue in (None, alert.queue or "")


class Acknowledgement(Struct):
    alert: str  # Its key.
    severity: str
    actor: str
    age_s: float
    until: str
    dead: int  # How many dead jobs the queue had then.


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


class Run(Struct, kw_only=True):
    """One attempt at a job. They are numbered from 1 through its whole life, across retries by hand."""

    attempt: int
    worker: str | None = None
    worker_name: str | None = None
    started_at: str | None = None
    ended_at: str | None = None  # None while it runs.
    running_s: float | None = None
    exit_code: int | None = None  # A command's. For one that a signal ended, 128 plus its number.
    error: str | None = None


class Job(Struct, kw_only=True):
    id: int | str
    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    params: list[str] = []  # The names of `args`, where known.
    queue: str
    state: State
    attempts: int | None = None
    max_attempts: int | None = None
    merged: int | None = None
    error: str | None = None
    output: str | None = None  # The end of the last attempt's traceback or output. Lists leave it out.
    exit_code: int | None = None
    progress: Any = None
    result: Any = None
    runs: list[Run] | None = None  # Lists leave them out.
    worker: str | None = None
    worker_name: str | None = None
    priority: int | None = None
    lock: str | None = None
    created_at: str | None = None
    due_at: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    age_s: float | None = None  # Since it became due, started or ended; negative while it is not yet due.
    running_s: float | None = None


class JobFilter(Struct, frozen=True):
    """Jobs that match every given part. Each word of `search` must be in the id, task, arguments or error."""

    states: tuple[State, ...] = ()
    queue: str | None = None
    search: str | None = None
    cause: str | None = None  # As in FailureGroup.
    task: str | None = None  # In this and the next, "*" stands for any text.
    worker: str | None = None  # The name or id of the one that ran it last.
    since: float | None = None  # Seconds since 1970. It was created, started or ended then or later.


class JobPage(Struct):
    jobs: list[Job]
    cursor: str | None = None  # Asks for the next page; None on the last.
    total: int | None = None  # Matches on all pages, where that is cheap to know.


class Output(Struct, kw_only=True):
    """What one attempt has printed, as a terminal would show it. With a cursor, what has changed."""

    lines: list[str]  # The last is unfinished: it is empty after a line break.
    replaces: int = 0  # They take the place of this many lines at the end of what was read before.
    cursor: str | None = None  # Asks for what follows, in the same attempt.
    attempt: int  # As in Run. 0 for a job that has not started.
    attempts: int  # The number of the latest.
    is_running: bool  # Whether this attempt may print more.
    state: State  # The job's.

    @property
    def is_final(self) -> bool:
        """Whether the job will print no more, in this attempt or another."""
        return self.state in ("processed", "dead", "cancelled")


class Event(Struct, kw_only=True):
    at: str
    age_s: float
    actor: str
    action: str
    message: str
    level: Level = "info"
    job: int | str | None = None  # Where it is about one job.


class EventFilter(Struct, frozen=True):
    """Each word of `search` must be in the actor, action or message. Times are seconds since 1970."""

    search: str | None = None
    since: float | None = None
    until: float | None = None


class AlertSpan(Struct, kw_only=True):
    """An alert from its start to its end. So too a slow task, and a supervisor's time down after a crash."""

    rule: str  # One of RULES, "slow_task" or "supervisor_down".
    severity: Literal["warning", "critical"]
    queue: str | None
    task: str | None  # The one that it hit most, where that is known.
    message: str  # As it stood at the start; for a failure rate, at its last failure.
    started_at: str
    ended_at: str | None  # None while it goes on.
    duration_s: float


class HistoryFilter(Struct, frozen=True, kw_only=True):
    """The whole target, unless a queue or a task is given. Times are seconds since 1970."""

    queue: str | None = None
    task: str | None = None
    since: float
    until: float | None = None
    # Of each row. It is rounded up to a multiple of what is kept that far back: 10 s for an hour,
    # a minute for two days, an hour for 30. By default a minute, or where that is not kept, an hour.
    span_s: int | None = None


class HistoryRow(Struct, gc=False):
    """One stretch of time. Where nobody recorded it, all of its figures are None."""

    at: str  # Its start.
    span_s: int
    enqueued: int | None = None
    processed: int | None = None
    failed: int | None = None  # Attempts.
    pending: int | None = None
    workers: int | None = None
    wait_p95_s: float | None = None
    run_p50_s: float | None = None
    run_p95_s: float | None = None

    @property
    def is_recorded(self) -> bool:
        return self != HistoryRow(self.at, self.span_s)


class History(Struct):
    rows: list[HistoryRow]  # Oldest first and evenly spaced, from the first that was recorded.
    alerts: list[AlertSpan] = []  # Those that overlap them and bear on the queue or task. Latest first.
    actions: list[Event] = []  # What operators did in that time. Latest first.


class TaskInfo(Struct, kw_only=True):
    name: str
    kind: str  # "python", "command" or "builtin".
    queue: str
    retries: int
    retry_delay_s: float
    timeout_s: float
    priority: int
    coalesce: bool
    debounce_s: float
    lock: str | None
    keep_s: float | None = None
    last_success_at: str | None = None
    last_failure_at: str | None = None
    next_run_at: str | None = None  # When its earliest scheduled job or retry is due.
    run_p50_s: float | None = None  # Of its successful runs, with the last week's weighing most.
    run_p95_s: float | None = None
    slow_run_s: float | None = None  # What its latest runs took, where that is far more than `run_p50_s`.
    pending: int | None = None
    scheduled: int | None = None
    processing: int | None = None
    failed: int | None = None
    dead: int | None = None
    processed_total: int | None = None
    failed_total: int | None = None  # Attempts.


class JobRequest(Struct, forbid_unknown_fields=True):
    """A job asked for by its task's name. With `delay_s` it is scheduled."""

    task: str
    args: list[Any] = []
    delay_s: float | None = None
    queue: str | None = None


class Receipt(Struct):
    id: int
    queue: str
    merged: bool
    served: bool  # Whether a live worker serves this task in this queue.
    paused: bool = False
    new_store: bool = False  # The request created the store, so its target may have been mistyped.


class WorkerReport(Struct, kw_only=True):
    """What a consumer outside the engine says of itself. Parts left out keep their value."""

    id: str
    name: str | None = None
    queues: list[str] | None = None
    concurrency: int | None = None
    hostname: str | None = None
    pid: int | None = None
    active_jobs: int | None = None
    processed: int | None = None
    failed: int | None = None


class Capabilities(Struct):
    """What a source can show, and for each action it can take, that action's consequence there."""

    abilities: frozenset[Ability] = frozenset()
    actions: dict[str, str] = {}
