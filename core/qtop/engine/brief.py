"""What a supervisor is asked to do."""

import os
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from qtop.config import load_settings
from qtop.engine.link import Setup
from qtop.engine.specs import checked_name, command_specs
from qtop.engine.trust import refuse_exposed_settings
from qtop.targets import Target


class Brief(Struct, kw_only=True):
    """Parts left as None follow `[engine]` in the settings."""

    target: Target
    overrides_app: bool = False  # Whether the target stands even if the app's engine names another.
    name: str = "worker"
    # When to stop, besides at a signal: when nothing is due; when what was due at the start is done;
    # or at the end of the first worker's lifetime.
    until: Literal["stopped", "idle", "caught_up", "retired"] = "stopped"
    is_extra: bool = False  # It lends a hand: it needs no lock, and does not raise the maximum.
    app: str | None = None
    workers: int | None = None
    queues: list[str] | None = None
    lifetime: float | None = None
    log_file: str | None = None

    def worker_setup(self) -> Setup:
        """From the settings as they are now, checked."""
        settings = load_settings()
        refuse_exposed_settings(settings.files)
        command_specs(settings)
        asked = {name: getattr(self, name) for name in ("app", "workers", "queues", "lifetime")}
        engine = replace(settings.engine, **{key: value for key, value in asked.items() if value is not None})
        for queue in engine.queues:
            checked_name(queue, "queue")
        target = replace(self.target, credential=os.environ.get("QTOP_TOKEN", "").strip() or None)
        return Setup(replace(settings, engine=engine, files=[]), target, self.overrides_app, engine.app)
