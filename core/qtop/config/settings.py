"""Every setting, with its type and default."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from qtop.config.task_options import TaskDefaults, TaskOptions
from qtop.config.types import (
    Count,
    Duration,
    FilePath,
    Period,
    Secret,
    TargetText,
    Threshold,
    Variables,
    Words,
)
from qtop.model import Rule

MIN_INTERVAL_MS = 500
USUAL_INTERVAL_MS = 3000
MAX_INTERVAL_MS = 86_400_000
MOST_CONCURRENCY = 10_000


class EngineSettings(TaskDefaults, frozen=True, kw_only=True):
    app: str | None = None
    queues: Words = field(default_factory=list)
    workers: Annotated[int, Meta(ge=1, le=256)] = 3
    concurrency: Annotated[int, Meta(ge=1, le=MOST_CONCURRENCY)] = 1
    lifetime: Period = 595
    grace: Duration = 30
    sync: Literal["full", "normal"] = "full"
    heartbeat: Period = 5
    stale_after: Period = 30
    orphan_after: Period = 60
    drop_after: Period = 3600
    keep_processed: Duration | None = None  # None: by the kind of task.
    keep_dead: Duration | None = None
    vacuum_every: Period = 86400


class ConsoleSettings(Struct, kw_only=True):
    interval_ms: Annotated[int, Meta(le=MAX_INTERVAL_MS)] | None = None  # None: the source's own default.
    pause_when_unfocused: bool = True
    theme: str = "dark"
    compact: bool = False
    mouse: bool = False


class AlertSettings(Struct, kw_only=True):
    dead_jobs: Threshold = 1
    dead_recent: Duration = 86400
    min_workers: Count = 0
    not_consuming: Duration = 30
    stuck: Duration = 300
    failure_rate: Annotated[float, Meta(gt=0)] = 5  # Failed attempts a minute,
    failure_share: Annotated[float, Meta(ge=0, le=1)] = 0.1  # if they are this share of all attempts.
    stale_workers: Threshold = 1
    wait: Duration = 300
    ignore: Annotated[list[Rule], Meta(description="words")] = []


class ServerSettings(Struct, kw_only=True):
    token_file: FilePath | None = None
    read_token_file: FilePath | None = None
    enqueue_token_file: FilePath | None = None
    enqueue_tasks: Words = []


class CommandTask(TaskOptions, frozen=True, kw_only=True):
    command: Annotated[list[str], Meta(description="command", min_length=1)]
    args: bool | list[str] = False
    user: str | None = None
    cwd: FilePath | None = None
    env: Variables = field(default_factory=dict)
    env_file: FilePath | None = None
    coalesce: bool = True


class Context(Struct, kw_only=True):
    target: TargetText
    token_file: FilePath | None = None
    ca_file: FilePath | None = None
    read_only: bool = False
    allow_http: bool = False


class Receiver(Struct, kw_only=True):
    """A [notify] table. It has one of the first three."""

    url: Secret | None = None
    url_file: FilePath | None = None
    command: Annotated[list[str], Meta(description="local command", min_length=1)] | None = None
    severity: Literal["warning", "critical"] = "warning"
    after: Duration = 60
    repeat: Duration | None = None


class Settings(Struct, kw_only=True):
    target: TargetText | None = None
    engine: EngineSettings = field(default_factory=EngineSettings)
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    tasks: dict[str, CommandTask] = {}
    contexts: dict[str, Context] = {}
    notify: dict[str, Receiver] = {}
    files: list[Path] = []  # Where these came from; not a setting.
