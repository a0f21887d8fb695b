"""Finds the source for a target among the entry points in `qtop.sources`, and imports only that one."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from importlib.metadata import EntryPoint, distributions

from msgspec import Struct

from qtop.config import Settings
from qtop.errors import BadInput, QtopError, Unavailable, Unsupported, missing_extra, suggestion
from qtop.masking import mask_text
from qtop.model import Capabilities, Snapshot
from qtop.sources.base import Source
from qtop.targets import Target
from qtop.text import cut

_GROUP = "qtop.sources"
_BUILT_IN = "qtop"


class SourceEntry(Struct, frozen=True):
    """What is known of a source without importing it. An entry point names a list of these."""

    name: str
    module: str  # It has `open_source(target, settings)`, which does no I/O.
    example: str  # The form of its targets, for `qtop --help`.
    schemes: tuple[str, ...] = ()  # Those that name this source.
    detected_at: tuple[str, ...] = ()  # Those that name only a protocol, where `Source.detect` decides.
    extra: str | None = None  # The extra of qtop that installs what it imports.

    def open(self, target: Target, settings: Settings) -> Source:
        with _reported_as_broken(self.name):
            try:
                module = import_module(self.module)
            except ModuleNotFoundError:
                if self.extra is None:
                    raise
                raise missing_extra(self.extra, self.name) from None
            source: Source = module.open_source(target, settings)
            source.name = getattr(source, "name", self.name)
            return source


class Registry:
    """Loads entry points only as it is read: qtop's own, then the one named `wanted`, then the rest."""

    def __init__(self, wanted: str = "") -> None:
        self.faults: dict[str, QtopError] = {}  # By entry point, for those that would not load.
        found = {point.name: point for point in _entry_points(tuple(sys.path))}
        self._points = sorted(found.values(), key=lambda p: (p.name != _BUILT_IN, p.name != wanted, p.name))

    def __iter__(self) -> Iterator[SourceEntry]:
        for point in self._points:
            try:
                with _reported_as_broken(point.name):
                    entries = list(point.load())
                    if not all(isinstance(entry, SourceEntry) for entry in entries):
                        raise TypeError(f"{point.value} is not a list of SourceEntry")
            except QtopError as fault:
                self.faults[point.name] = fault
            else:
                yield from entries


def open_source(target: Target, settings: Settings) -> Source:
    registry, scheme = Registry(target.kind), target.scheme
    for entry in registry:
        if scheme not in entry.schemes + entry.detected_at:
            continue
        if "://" in entry.example and not target.address.startswith(f"{scheme}://"):
            raise BadInput(f"The target needs '//' after '{scheme}:', as in {entry.example}")
        if scheme in entry.schemes:
            return entry.open(target, settings)
        return UnidentifiedSource(registry, entry, target, settings)
    if target.kind in registry.faults:
        raise registry.faults[target.kind]
    spellings = [entry.schemes + entry.detected_at for entry in registry]
    schemes = ["postgresql", *(name for each in spellings for name in each)]
    known = dict.fromkeys(["postgresql", *(each[0] for each in spellings if each)])
    raise BadInput(
        f"Unknown kind of target '{cut(scheme, 60)}:'.{suggestion(scheme, schemes)} "
        f"Known: {', '.join(known)}.{_sentences(registry.faults)}"
    )


class UnidentifiedSource(Source):
    """An address where any of several systems may be. Its server may be down when qtop starts."""

    name = "the server"

    def __init__(self, registry: Registry, first: SourceEntry, target: Target, settings: Settings) -> None:
        self._registry, self._target, self._settings = registry, target, settings
        # Opened now, so that an unusable URL is refused before the console starts.
        self._candidates = {first: first.open(target, settings)}
        self._found: Source | None = None

    def identify(self) -> Source:
        found = self._found = self._found or self._detect()
        for candidate in list(self._candidates.values()):
            if candidate is not found:
                candidate.close()
        return found

    def poll(self) -> Snapshot:
        return self.identify().poll()

    def capabilities(self) -> Capabilities:
        return self.identify().capabilities()

    def close(self) -> None:
        for candidate in list(self._candidates.values()):
            candidate.close()

    def _detect(self) -> Source:
        """A server that is down, or refuses the login, would fail them all, so that fault ends the search."""
        tried, faults = [], {}
        for entry in (entry for entry in self._registry if self._target.scheme in entry.detected_at):
            try:
                if entry not in self._candidates:
                    self._candidates.setdefault(entry, entry.open(self._target, self._settings))
                with _reported_as_broken(entry.name):
                    if self._candidates[entry].detect():
                        return self._candidates[entry].identify()
                tried.append(entry.name)
            except Unsupported as fault:
                faults[entry.name] = fault
        advice = next(iter(self._candidates.values())).absence()
        raise Unavailable(
            f"Found no {' or '.join(tried) or 'known system'} at {self._target.label}. "
            f"{advice}{_sentences(self._registry.faults | faults)}"
        )


@lru_cache(1)  # Reading them takes longer than a poll, and a fleet would do so for each target.
def _entry_points(path: tuple[str, ...]) -> list[EntryPoint]:
    points: list[EntryPoint] = []
    # Package by package, because `entry_points()` fails whole on one malformed entry_points.txt.
    for package in distributions(path=list(path)):
        with suppress(TypeError, ValueError):
            points += package.entry_points.select(group=_GROUP)
    return points


@contextmanager
def _reported_as_broken(name: str) -> Iterator[None]:
    try:
        yield
    except QtopError:
        raise
    except (Exception, SystemExit) as error:
        reason = cut(mask_text(f"{type(error).__name__}: {error}"), 200)
        raise Unsupported(
            f"The source '{name}' is broken ({reason}). Update or remove its package."
        ) from None


def _sentences(faults: Mapping[str, QtopError]) -> str:
    return "".join(f" {fault}" for fault in faults.values())
