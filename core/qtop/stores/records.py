"""What the engine and the stores hand each other."""

from collections.abc import Mapping, Set
from typing import Any, Literal

from msgspec import Struct, json

from qtop.config.task_options import TaskOptions
from qtop.model import Level
from qtop.output import Chunk

_KEEP_COMMANDS_S = 7 * 86400
_KEEP_OTHERS_S = 900

TaskKind = Literal["python", "command", "builtin"]


class Implementation(Struct, frozen=True):
    """Which code a task's name stands for. Two programs on one store may use a name for different things."""

    kind: TaskKind
    # Of a Python function, unless its task was named by hand. A file that was given by its path may be within
    # further packages, so its name starts with a dot.
    module: str | None = None


# What a worker can run, by task name.
KnownTasks = Mapping[str, Implementation]


class JobOptions(TaskOptions, frozen=True, kw_only=True, cache_hash=True):
    """What a job runs and how, fixed at enqueue. Jobs with equal options share a lane. Stored as JSON."""

    task: str
    kind: TaskKind
    module: str | None = None
    params: tuple[str, ...] = ()  # The names of the function's positional parameters.
    wrapped_params: tuple[str, ...] = ()  # As declared, where a decorator makes `params` only a guess.
    bulky: bool = False  # Its arguments are too large for a batch of them to fit in memory.
    result: bool = False  # Whether its return value is kept.
    typed: bool = False  # Whether its arguments follow their annotations.
    lock_by_argument: bool = False  # `lock` is then a template, and each job has its own `lock_key`.
    # It was running when a worker died, so a worker takes no more than this many of its lane at once.
    most_at_once: int | None = None

    @property
    def implementation(self) -> Implementation:
        return Implementation(self.kind, self.module)

    @property
    def full_name(self) -> str:
        return f"{self.module.lstrip('.')}.{self.task}" if self.module else self.task

    @property
    def stuck_after(self) -> float:
        return self.timeout / 2 if self.warn_after is None else self.warn_after

    @property
    def is_exclusive(self) -> bool:
        """Whether its runs must never overlap certain others."""
        return self.coalesce or self.lock is not None

    @property
    def lane_lock(self) -> str | None:
        """The lock that all jobs of its lane need."""
        return None if self.lock_by_argument else self.lock

    @property
    def runs_apart(self) -> bool:
        """Whether it needs a worker to itself."""
        return self.kind == "command" or self.most_at_once == 1

    @property
    def must_not_repeat(self) -> bool:
        """Whether its claim must be on disk before it starts, so that no power cut can undo that."""
        return self.kind == "command" or self.retries == 0

    @property
    def may_batch(self) -> bool:
        needs_own_claim = self.is_exclusive or self.bulky or self.expires or self.on_success or self.rate
        return self.kind == "python" and self.retries > 0 and not needs_own_claim

    def keep_s(self, keep_processed: float | None) -> float:
        """For how long its processed and cancelled jobs stay, given the engine's setting."""
        by_kind = _KEEP_COMMANDS_S if self.kind == "command" or self.cron else _KEEP_OTHERS_S
        return next(each for each in (self.keep, keep_processed, by_kind) if each is not None)

    def is_among(self, tasks: KnownTasks) -> bool:
        known = tasks.get(self.task)
        if known is None or known.kind != self.kind:
            return False
        if known.module == self.module or known.module is None or self.module is None:
            return True
        pairs = (known.module, self.module), (self.module, known.module)
        return any(end.startswith(".") and f".{whole}".endswith(end) for end, whole in pairs)


class TaskSpec(Struct, frozen=True):
    """What a producer needs to request a task by name. It never holds the command. Stored as JSON."""

    options: JobOptions
    args: bool | tuple[str, ...] = True  # False: none. True: any. Or a pattern for each.
    least_args: int = 0
    most_args: int | None = None
    arg_types: tuple[
        str, ...
    ] = ()  # Of each parameter: "int", "float", "bool", "list", "dict", "uuid" or "".
    aliases: tuple[str, ...] = ()
    lock_defaults: dict[str, Any] = {}  # Of the parameters that its lock names.


def implementations(specs: list[TaskSpec]) -> dict[str, Implementation]:
    aliases = {alias: Implementation("python") for spec in specs for alias in spec.aliases}
    return aliases | {spec.options.task: spec.options.implementation for spec in specs}


class Call(Struct):
    args: list[Any] = []
    kwargs: dict[str, Any] = {}

    @classmethod
    def of(cls, payload: str) -> "Call":
        """A payload is JSON: an array of arguments, or {"args": ..., "kwargs": ...}."""
        try:
            data = json.decode(payload)
            return cls(data) if type(data) is list else cls(list(data["args"]), dict(data["kwargs"]))
        except (ValueError, LookupError, TypeError):  # It was edited by hand, and its job will fail.
            return cls([payload])


def decoded(text: str) -> Any:
    """A job's result or progress. What was edited by hand, and is not JSON, is shown as it is."""
    try:
        return json.decode(text)
    except ValueError:
        return text


class NewJobs(Struct):
    options: JobOptions
    payloads: list[str]
    delay_s: float | None = None
    due_at: float | None = None  # In place of a delay.
    normal_forms: list[str] | None = None  # Equal for equal calls, where the payloads may not be.
    lock_keys: list[str] | None = None
    is_tick: bool = False  # Of a schedule.


class Schedule(Struct, frozen=True):
    """A task that has `cron`. Stored as JSON."""

    options: JobOptions
    timezone: str | None  # Its own or its host's. None where that has no name.
    lock_key: str | None = None


class Added(Struct):
    ids: list[int]
    merged: set[int]  # The positions of requests that merged into a waiting job.


class ClaimRequest(Struct, kw_only=True):
    """An idle worker's request for work."""

    worker: str
    worker_name: str | None = None
    token: int
    tasks: KnownTasks
    queues: frozenset[str] | None  # None is every queue.
    fast_tasks: Set[str] = frozenset()
    batch_size: int = 1
    due_by: float | None = None
    # None takes any job. Otherwise it takes only those whose `runs_apart` is this.
    runs_apart: bool | None = None
    free_slots: int | None = None  # Of a worker that runs many jobs at once,
    running_by_lane: Mapping[int, int] = {}  # and how many it has of each lane with `most_at_once`.
    obeys_rates: bool = True

    def accepts(self, options: JobOptions) -> bool:
        if self.runs_apart not in (None, options.runs_apart):
            return False
        return (self.queues is None or options.queue in self.queues) and options.is_among(self.tasks)


class ClaimedJob(Struct, array_like=True, gc=False):
    id: int
    lane: int
    attempts: int  # Before this one.
    payload: str


class Claim(Struct):
    """Jobs that are now processing, or a batch that is reserved and still counts as pending."""

    token: int
    jobs: list[ClaimedJob]
    lanes: dict[int, JobOptions]
    is_batch: bool
    waits_s: dict[int, float]  # By lane, since its first job became due.


class Exchanged(Struct):
    claims: dict[str, Claim]  # By worker.
    again_in_s: float | None  # When another claim may succeed, though nothing else has changed.


class AttemptResult(Struct, kw_only=True):
    """How one attempt ended, and so which state its job goes to."""

    job_id: int
    state: Literal["processed", "failed", "dead", "pending", "scheduled"]
    attempts: int
    running_s: float | None = None
    retry_in_s: float = 0
    error: str | None = None
    cause: int | None = None  # By default, that of the error alone.
    exit_code: int | None = None
    output: list[Chunk] = []  # All that follows what was saved as it ran.
    note: str | None = None  # Why it ended, if in neither success nor failure.
    progress: str | None = None  # JSON, as is the next.
    result: str | None = None
    most_at_once: int | None = None  # A new value for that option.
    requests: tuple[str, ...] = ()  # Its follow-ups as the options spell them,
    follow_ups: list[NewJobs] = []  # until they are made into these.


class Update(Struct):
    """What a running job has printed, or said of its progress."""

    job_id: int
    token: int
    chunks: list[Chunk]
    progress: str | None = None


class Timing(Struct, gc=False):
    """Of one attempt, or of several alike."""

    options: JobOptions
    attempts: int
    wait_s: float
    running_s: float
    succeeded: bool
    ended_at: float  # On this host's monotonic clock.


class LogEntry(Struct):
    """For `qtop log`."""

    actor: str
    action: str
    message: str
    level: Level = "info"
    job: int | None = None


class Report(Struct, kw_only=True, eq=False):
    """What became of a claim. The store ignores any job that no longer carries the claim's token."""

    worker: str
    token: int
    quick_successes: list[int] = []  # Batched jobs that took under a millisecond each,
    quick_s: float = 0  # and their mean running time.
    only_lane: int | None = None  # Where there is one. To read each job's would slow a drain by a tenth.
    results: list[AttemptResult] = []
    unstarted: list[int] = []
    maybe_started: list[int] = []  # Lost with their batch. Any may be the cause, so each next runs alone.
    running: int | None = None  # The job that its batch is held up by.
    log: list[LogEntry] = []
    timings: list[Timing] = []  # For the history, which takes them later.


class HeldJob(Struct):
    """A job that the store believes a worker has."""

    id: int
    worker: str
    token: int
    attempts: int
    options: JobOptions
    state: int


class WorkerRegistration(Struct, kw_only=True):
    id: str
    name: str
    queues: list[str]
    hostname: str | None
    pid: int | None
    supervisor: str | None = None  # None for an outside consumer.
    concurrency: int = 1
    takes_work: bool = True  # False while it loads or leaves.
    heartbeat: float
    stale_after: float
    orphan_after: float


class SupervisorRegistration(Struct, kw_only=True):
    id: str
    name: str
    hostname: str
    max_workers: int | None  # None for one that was started on demand, within the others' maximum.
    lifetime: float
    orphan_after: float
    tasks: list[TaskSpec]
    concurrency: int = 1
    schedules: list[Schedule] = []
    load_fault: str | None = None  # Why its new workers do not start.


class WorkerStatus(Struct):
    """One of the engine's own workers, as other supervisors see it."""

    id: str
    name: str
    pid: int | None
    supervisor: str | None
    concurrency: int
    heartbeat: float
    orphan_after: float
    last_beat: float
    silent_s: float


class SupervisorStatus(Struct):
    id: str
    name: str
    hostname: str
    orphan_after: float
    is_lost: bool  # Its loss has been logged.
    silent_s: float
