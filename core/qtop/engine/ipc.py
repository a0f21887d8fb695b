"""The messages on the socket between a supervisor and a worker."""

from typing import Final

import msgspec
from msgspec import Struct

from qtop.config import Settings
from qtop.output import Chunk
from qtop.stores.records import ClaimedJob, JobOptions, TaskSpec
from qtop.targets import Target

HEADER_BYTES: Final = 4
# A batched job that succeeds within this, and prints nothing, gets no `JobEnded` of its own.
QUICK_S: Final = 0.001


class Setup(Struct):
    """The supervisor's first message."""

    settings: Settings
    target: Target
    overrides_app: bool  # Whether the target stands even if the app's engine names another.


class Batch(Struct, array_like=True):
    """Jobs to run in order. The worker answers with `Finished` before it is sent more."""

    jobs: list[ClaimedJob]
    lanes: dict[int, JobOptions]
    start_by: float | None  # On the monotonic clock. None for a lone job, which always gets a `JobEnded`.
    may_be_replaced: bool  # If so, a worker whose jobs keep failing leaves the rest to its replacement.


class Start(Struct, tag=True, array_like=True):
    """For a worker that runs many jobs at once. From here on, each job goes by its slot."""

    jobs: list[ClaimedJob]
    slots: list[int]
    lanes: dict[int, JobOptions]


class Stop(Struct, tag=True, array_like=True):
    slot: int
    has_timed_out: bool


class Loaded(Struct, tag=True, array_like=True):
    tasks: list[TaskSpec]
    target: Target
    queues: list[str]  # Those that the app uses, besides its tasks' own.
    async_tasks: list[str]
    left_out: list[str]  # Commands that are not this user's to run.
    environment: list[bytes]  # NAME=VALUE, as the app left it: its secrets are masked in jobs' output.


class LoadFailed(Struct, tag=True, array_like=True):
    reason: str


class EnvFileRead(Struct, tag=True, array_like=True):
    """Before the command starts, so that its secrets are masked in all that it prints."""

    task: str
    variables: dict[str, str]


class JobEnded(Struct, tag=True, array_like=True):
    """How one job ended, ready to be stored."""

    job_id: int
    running_s: float
    error: str | None = None
    cause: int | None = None
    exit_code: int | None = None
    output: list[Chunk] = []  # What the supervisor had not saved.
    progress: str | None = None  # JSON, as is the next.
    result: str | None = None
    retry_in_s: float | None = None  # It raised Retry.
    is_final: bool = False  # It raised Fail.
    # For logs: short, and with no secrets.
    logged_call: str = ""
    logged_error: str = ""
    ended_leftovers: list[str] = []  # The names of processes that its command left running.


class Finished(Struct, tag=True, array_like=True):
    jobs_run: int
    elapsed_s: float
    got_sigterm: bool = False  # From someone other than its supervisor. It now exits.
    must_exit: bool = False  # A job left something behind that only the end of the worker can undo.
    keeps_failing: bool = False  # The process may be the cause, as when it holds a broken connection.


class Succeeded(Struct, tag=True, array_like=True):
    """Jobs that left nothing to store but their running times."""

    slots: list[int]
    seconds: list[float]


class SlotEnded(Struct, tag=True, array_like=True):
    slot: int
    outcome: JobEnded
    must_exit: bool  # As in `Finished`, as is the next.
    keeps_failing: bool


class ToBlame(Struct, tag=True, array_like=True):
    """The job has been told to stop, and no neighbour held it up. So what follows is its own doing."""

    slot: int
    job_id: int  # It may have ended, and its slot been given to another.


class LoopState(Struct, tag=True, array_like=True):
    """The event loop has been blocked, or is free again."""

    is_blocked: bool
    job_id: int | None = None  # The one that blocks it.


class HandedBack(Struct, tag=True, array_like=True):
    """Jobs that never began."""

    slots: list[int]


class Signalled(Struct, tag=True, array_like=True):
    """Someone other than its supervisor sent the worker SIGTERM."""


FromConcurrent = Succeeded | SlotEnded | ToBlame | LoopState | HandedBack | Signalled
FromWorker = Loaded | LoadFailed | EnvFileRead | JobEnded | Finished | FromConcurrent
_encode = msgspec.msgpack.Encoder().encode


def framed(message: Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(HEADER_BYTES) + body
