"""The systems that qtop can watch. A new one is a module with an `open_source`, and a row here."""

from importlib import import_module

from qtop.config import Settings
from qtop.sources.base import Source
from qtop.targets import Target

_MODULES = {
    "sqlite": "engine",
    "postgres": "engine",
    "http": "remote.http",
    "ssh": "remote.ssh",
    "swarm": "systems.swarm",
    "cpanel": "systems.cpanel",
    "spirion": "systems.spirion",
    "rq": "systems.rq",
}


def open_source(target: Target, settings: Settings) -> Source:
    """The source for this target. It connects at first use, and again after a fault."""
    source: Source = import_module(f"qtop.sources.{_MODULES[target.kind]}").open_source(target, settings)
    return source
