"""What has happened: the log, past alerts, and figures over time."""

from typing import Literal

from msgspec import Struct

ALL_QUEUES = ""  # Stands for a queue's name where figures are those of `Totals`.
Series = Literal["queue", "task"]
Level = Literal["info", "ok", "warning", "critical"]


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
