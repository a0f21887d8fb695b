"""What passes between a supervisor and a worker: messages on a socket, and two shared numbers."""

import mmap
from typing import Final

import msgspec
from msgspec import Struct

from qtop.config import Settings
from qtop.stores.records import TaskSpec
from qtop.targets import Target

HEADER_BYTES: Final = 4

# The shared numbers. They cost the worker no system call, and outlive its sudden death.
CURRENT: Final = 0  # The position of the job that is running: every earlier one has ended.
INTERRUPT: Final = 1  # Set before a SIGTERM that means "stop this job" rather than "retire".
SHARED_BYTES: Final = 16

# A batched job that succeeds within this gets no message of its own.
QUICK_S: Final = 0.001


class Setup(Struct):
    settings: Settings
    target: Target
    overrides_app: bool  # Whether the target stands even if the app's engine names another.
    app: str | None


class Batch(Struct, array_like=True):
    payloads: list[str]
    lanes: list[int]
    tasks: dict[int, str]  # By lane.
    start_by: float | None  # On the monotonic clock. None for a lone job, which always gets a Done.


class Hello(Struct, tag=True, array_like=True):
    tasks: list[TaskSpec]
    target: Target
    left_out: list[str]  # Commands that are not this user's to run.


class Broken(Struct, tag=True, array_like=True):
    reason: str


class Done(Struct, tag=True, array_like=True):
    position: int
    running_s: float
    error: str | None = None
    output: str | None = None


class Finished(Struct, tag=True, array_like=True):
    jobs_run: int
    elapsed_s: float
    wants_to_retire: bool


FromWorker = Hello | Broken | Done | Finished

_encode = msgspec.msgpack.Encoder().encode


def framed(message: Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(HEADER_BYTES) + body


def shared_numbers(file: int) -> memoryview:
    return memoryview(mmap.mmap(file, SHARED_BYTES)).cast("q")
