"""Jobs, their attempts and output, and the tasks that they run."""

from contextlib import suppress
from typing import Any, Literal, get_args

from msgspec import Struct

State = Literal["scheduled", "pending", "processing", "processed", "failed", "dead", "cancelled"]
QueuedBy = Literal["schedule", "on_success", "on_failure"]
STATES: tuple[State, ...] = get_args(State)
FINAL_STATES: tuple[State, ...] = ("processed", "dead", "cancelled")
STATE_WORDS: dict[str, State] = {**{state: state for state in STATES}, "running": "processing"}  # As typed.
RECENT_S = 60  # What the health rules count as recent.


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
    done: float | None = None  # From 0 to 1, if it reports its progress.


def share_done(progress: Any) -> float | None:
    """Of `Job.progress`. The engine gives `done`, `total` and `message`, and BullMQ a percentage."""
    done, total = (
        (progress.get("done"), progress.get("total")) if isinstance(progress, dict) else (progress, 100)
    )
    if type(done) in (int, float) and type(total) in (int, float) and (total or 0) > 0:
        with suppress(OverflowError):
            return round(min(1.0, max(0.0, float((done or 0) / (total or 1)))), 4)
    return None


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

    @property
    def is_recent(self) -> bool:
        return self.last_seen_s is not None and self.last_seen_s <= RECENT_S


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
    queued_by: str | None = None  # A QueuedBy, unless it was requested.
    parent: int | None = None  # The job that it is a follow-up of.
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
    keeps_place: bool = False  # Whether the cursor still holds once jobs on this page have gone.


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
        return self.state in FINAL_STATES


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
    rate: str | None = None
    cron: str | None = None
    timezone: str | None = None
    expires_s: float | None = None
    on_success: list[str] = []
    on_failure: list[str] = []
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
