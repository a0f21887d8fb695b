"""What a supervisor is asked to do."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from qtop.config import load_settings
from qtop.config.types import checked_name
from qtop.engine.follow_ups import check_follow_ups
from qtop.engine.ipc import Setup
from qtop.engine.permissions import refuse_exposed_file, refuse_exposed_settings
from qtop.engine.tasks import builtin_specs, command_specs
from qtop.targets import Target


class SupervisorOptions(Struct, kw_only=True):
    """Parts left as None follow `[engine]` in the settings."""

    target: Target
    overrides_app: bool = False  # Whether the target stands even if the app's engine names another.
    name: str = "worker"
    # When to stop, besides at a signal: when nothing is due; when what was due at the start is done;
    # or after one worker's lifetime.
    until: Literal["stopped", "idle", "caught_up", "lifetime"] = "stopped"
    # Its workers count within the others' maximum, and any number of its name may run.
    is_on_demand: bool = False
    app: str | None = None
    workers: int | None = None
    concurrency: int | None = None
    queues: list[str] | None = None
    lifetime: float | None = None
    log_file: str | None = None

    def worker_setup(self) -> Setup:
        """From the settings as they are now, checked."""
        settings = load_settings()
        refuse_exposed_settings(settings.files)
        commands = command_specs(settings)
        if not (self.app or settings.engine.app):
            check_follow_ups(builtin_specs(settings) | commands, are_all_known=True)
        for task in settings.tasks.values():
            # One that is missing may be there by the time that the command runs.
            with suppress(OSError):
                if task.env_file:
                    refuse_exposed_file(Path(task.env_file), Path(task.env_file).stat(), task.user)
        asked = {
            name: getattr(self, name) for name in ("app", "workers", "concurrency", "queues", "lifetime")
        }
        engine = replace(settings.engine, **{key: value for key, value in asked.items() if value is not None})
        for queue in engine.queues:
            checked_name(queue, "queue")
        target = replace(self.target, credential=os.environ.get("QTOP_TOKEN", "").strip() or None)
        return Setup(replace(settings, engine=engine, files=[]), target, self.overrides_app)
