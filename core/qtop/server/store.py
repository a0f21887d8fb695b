"""A server may start before any worker or producer has made the store."""

import contextlib
from pathlib import Path

from qtop.errors import NotFound
from qtop.monitor import Monitor


def create_missing_store(monitor: Monitor) -> bool:
    """Whether it made one. A store that exists is only read, so a role that may only read can serve it."""
    target = monitor.target
    if target.kind not in ("sqlite", "postgres") or target.read_only:
        return False
    with contextlib.suppress(NotFound):
        monitor.poll()
        if not target.is_default or Path(target.address).exists():  # A missing default store reads as empty.
            return False
    from qtop.stores import open_store

    open_store(target, monitor.settings.engine, create=True).close()
    return True
