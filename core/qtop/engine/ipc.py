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


class Loaded(Struct, tag=True, array_like=True):
    tasks: list[TaskSpec]
    target: Target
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


FromWorker = Loaded | LoadFailed | EnvFileRead | JobEnded | Finished
_encode = msgspec.msgpack.Encoder().encode


def framed(message: Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(HEADER_BYTES) + body
