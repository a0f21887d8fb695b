"""The systems that qtop can watch."""

from qtop.config import Settings
from qtop.sources.base import Source
from qtop.targets import Target


def open_source(target: Target, settings: Settings) -> Source:
    """The source for this target. It connects at first use, and again after a fault."""
    # Reading the entry points would add a fifth to the start-up of a command on a SQLite store.
    if target.is_store:
        from qtop.sources.bare_database import BareDatabase

        return BareDatabase(target, settings)
    from qtop.sources import registry

    return registry.open_source(target, settings)
