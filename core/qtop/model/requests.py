"""What can be asked of a source, and what it answers."""

from typing import Any, Literal

from msgspec import Struct

Ability = Literal["workers", "jobs", "failures", "log", "tasks", "history", "enqueue", "register", "ack"]


class JobRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A job asked for by its task's name. With `delay_s` or `at` it is scheduled."""

    task: str
    args: list[Any] = []
    delay_s: float | None = None
    queue: str | None = None
    at: str | None = None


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
