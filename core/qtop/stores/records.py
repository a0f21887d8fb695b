"""What the engine and the stores hand each other."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct, json


class Options(Struct, frozen=True, kw_only=True, cache_hash=True):
    """How a job is run, fixed at enqueue. Jobs with equal options share a lane. Stored as JSON."""

    task: str
    kind: Literal["python", "command", "builtin"]
    queue: str
    retries: int
    retry_delay: float
    timeout: float
    warn_after: float
    priority: int = 0
    coalesce: bool = False
    debounce: float = 0
    lock: str | None = None
    params: tuple[str, ...] = ()
    bulky: bool = False  # Its arguments are too large for a batch of them to fit in memory.

    @property
    def needs_durable_claim(self) -> bool:
        return self.kind == "command" or self.retries == 0

    @property
    def may_batch(self) -> bool:
        return self.kind == "python" and self.retries > 0 and not (self.coalesce or self.lock or self.bulky)


class TaskSpec(Struct, frozen=True):
    """What a producer needs to request a task by name. It never holds the command. Stored as JSON."""

    options: Options
    args: bool | tuple[str, ...] = True  # None, any, or those that match a pattern.
    least_args: int = 0
    most_args: int | None = None
    arg_types: tuple[str, ...] = ()  # Of each parameter: "int", "float", "bool", "list", "dict" or "".


class NewJobs(Struct):
    options: Options
    payloads: list[str]  # JSON: an array of arguments, or {"args": ..., "kwargs": ...}.
    delay_s: float | None = None


def call_in(payload: str) -> tuple[list[Any], dict[str, Any]]:
    data = json.decode(payload)
    return (data, {}) if type(data) is list else (data["args"], data["kwargs"])


class Added(Struct):
    ids: list[int]
    merged: set[int]  # The positions of requests that joined a waiting twin.


class Want(Struct, kw_only=True):
    """An idle worker's request for work."""

    worker: str
    token: int
    tasks: frozenset[str]
    queues: frozenset[str] | None  # None is every queue.
    fast_tasks: frozenset[str] = frozenset()
    batch_size: int = 1
    due_by: float | None = None


# When it became due, its id, its lane, its earlier attempts and its payload.
ClaimedJob = tuple[float, int, int, int, str]


class Claim(Struct):
    """One job that is now processing, or a batch that is reserved and still counts as pending."""

    token: int
    jobs: list[ClaimedJob]
    lanes: dict[int, Options]
    is_batch: bool


class Ending(Struct, kw_only=True):
    """How one attempt ended, and so where its job goes."""

    job_id: int
    state: Literal["processed", "failed", "dead", "pending"]
    attempts: int
    running_s: float | None = None
    retry_in_s: float = 0
    error: str | None = None
    output: str | None = None


class Note(NamedTuple):
    actor: str
    action: str
    message: str


class Report(Struct, kw_only=True, eq=False):
    """What became of a claim. Whatever no longer carries the token is refused."""

    worker: str
    token: int
    quick: list[int] = []  # Batched jobs that succeeded in under a millisecond each,
    quick_s: float = 0  # and their mean running time.
    only_lane: int | None = None  # If the claim had but one, which saves asking for each job's.
    endings: list[Ending] = []
    unstarted: list[int] = []
    suspects: list[int] = []  # Lost with a batch: any may have been running, so each is next tried alone.
    running: int | None = None  # The job that its batch is held up by.
    notes: list[Note] = []


class Held(Struct):
    """A job that the store believes a worker has."""

    job_id: int
    worker: str
    token: int
    attempts: int
    options: Options
    phase: Literal["reserved", "processing", "stopping"]


class Enrolment(Struct, kw_only=True):
    id: str
    name: str
    queues: list[str]
    hostname: str | None
    pid: int | None
    supervisor: str | None = None
    concurrency: int = 1
    takes_work: bool = True  # False while it loads or leaves.
    heartbeat: float
    stale_after: float
    orphan_after: float


class Silent(Struct):
    """A worker that has not beaten for its `orphan_after`, and still holds jobs."""

    id: str
    name: str
    last_beat: float
    silent_s: float
    heartbeat: float


class Crew(Struct, kw_only=True):
    """A supervisor, as others see it."""

    id: str
    publisher: str  # Stays the same across restarts.
    max_workers: int | None  # None for one that only lends a hand.
    lifetime: float
    tasks: list[TaskSpec]
