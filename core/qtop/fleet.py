"""Several targets at once. Each has its own monitor, credential and thread, so none affects another."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from msgspec.structs import replace

from qtop.config import Settings
from qtop.errors import BadInput, QtopError, SeveralSystems, TooLarge, Unsupported
from qtop.masking import mask_url
from qtop.model import Capabilities, Snapshot
from qtop.monitor import Monitor
from qtop.sources import open_source
from qtop.sources.base import Source
from qtop.targets import Target, resolve_target

T = TypeVar("T")

MOST_TARGETS = 500
LOOK_AGAIN_S = 30.0
_SHARE_FOR_LOOKING = 0.01


class _Unusable(Source):
    """A target that could not be opened. It says why at each poll, so the others are still watched."""

    name = "this target"

    def __init__(self, fault: QtopError) -> None:
        self._fault = fault

    def poll(self) -> Snapshot:
        raise self._fault.with_traceback(None)

    def capabilities(self) -> Capabilities:
        raise self._fault.with_traceback(None)


def open_monitors(
    given: Sequence[str], settings: Settings, *, every_context: bool = False, records: bool, **access: Any
) -> list[Monitor]:
    """One for each target, or for the default one. With several, a credential comes only from a context."""
    if every_context and not settings.contexts:
        raise BadInput("--all means every context, and the settings have none. Add [contexts.NAME] there.")
    texts = list(dict.fromkeys([*given, *(f"@{name}" for name in settings.contexts if every_context)]))
    if not (every_context or texts[1:]):
        target = resolve_target(next(iter(texts), None), settings, **access)
        return [Monitor(target, settings, records=records)]
    if access.get("token_file"):
        raise BadInput(
            "--token-file goes with one target. With several, give each a context with a token_file."
        )
    if len(texts) > MOST_TARGETS:
        raise TooLarge(f"That is {len(texts):,} targets, and the limit is {MOST_TARGETS}.")
    return [_open_one_of_several(text, settings, records, access) for text in texts]


def _open_one_of_several(text: str, settings: Settings, records: bool, access: dict[str, Any]) -> Monitor:
    target = Target(
        kind="unknown", address=text, label=mask_url(text), read_only=bool(access.get("read_only"))
    )
    try:
        target = resolve_target(text, settings, takes_environment_token=False, **access)
        return Monitor(target, settings, records=records)
    except QtopError as fault:
        return Monitor(target, settings, _Unusable(fault))


def monitors_within(place: Monitor, addresses: Iterable[str]) -> list[Monitor]:
    """One for each of the systems that were found in a place. They share its access."""
    monitors = []
    for address in addresses:
        kind, label, system = address.partition("+")[0], mask_url(address), system_name(address)
        target = replace(
            place.target, kind=kind, address=address, label=label, system=system, found_in=place.target
        )
        monitors.append(Monitor(target, place.settings, records=place.records))
    return monitors


def may_gain_systems(place: Monitor) -> bool:
    return place.target.kind not in ("http", "ssh", "unknown") and place.kind not in ("sqlite", "postgres")


def systems_added(place: Monitor, watched: Sequence[Monitor]) -> list[Monitor]:
    """A monitor for each system that has appeared in the place since it was first looked at."""
    known = {system_of(each) for each in watched if each.target.origin is place.target}
    if not may_gain_systems(place) or None in known:  # Its own first poll will find them.
        return []
    return monitors_within(place, (each for each in _detected(place) if system_name(each) not in known))


def _detected(place: Monitor) -> list[str]:
    try:
        with closing(open_source(place.target, place.settings)) as source, closing(source.identify()) as one:
            return [one.detected_address] if one.detected_address else []
    except SeveralSystems as found:
        return found.addresses
    except QtopError:  # The polls say why.
        return []


class SystemSearch:
    """Looks for new systems in a place again and again, and seldom where that is slow."""

    def __init__(self, place: Monitor) -> None:
        self._place = place
        self._took_s = 0.0

    def rests_s(self) -> Iterator[float]:
        """How long to wait before each look. It ends if the place turns out to hold only a qtop store."""
        while may_gain_systems(self._place):
            yield max(LOOK_AGAIN_S, self._took_s / _SHARE_FOR_LOOKING)

    def look(self, watched: Sequence[Monitor]) -> list[Monitor]:
        began = time.monotonic()
        added = outcome_of(lambda: systems_added(self._place, watched))
        self._took_s = time.monotonic() - began
        return [] if isinstance(added, QtopError) else added


def system_of(monitor: Monitor) -> str | None:
    """Which one it watches in its place. None until that is known."""
    if monitor.target.system or monitor.kind is None:
        return monitor.target.system
    return system_name(monitor.source.detected_address or f"{monitor.kind}+{monitor.target.address}")


def system_name(address: str) -> str:
    """Its kind, with any prefix or schema. It stays the same whichever systems are beside it."""
    options = re.findall(r"(?<=[?&])(?:prefix|schema)=[^&#]+", mask_url(address))
    return " ".join([address.partition("+")[0], *(each for each in options if each != "schema=public")])


class Fleet:
    """Does the same work for each monitor, side by side, and closes it. A place gives way to its systems."""

    def __init__(self, monitors: Sequence[Monitor], work: Callable[[Monitor], object]) -> None:
        self.monitors, self._places = list(monitors), monitors
        self._work, self._changed = work, threading.Condition()
        self._busy: set[Monitor] = set()
        for monitor in monitors:
            self._start(monitor)

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether all the work has ended."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy, timeout_s)

    def keep_looking(self) -> None:
        """From now on, a system that appears in one of the places joins them."""
        for place in filter(may_gain_systems, self._places):
            threading.Thread(target=self._look_for_ever, args=(place,), name="qtop-look", daemon=True).start()

    def _look_for_ever(self, place: Monitor) -> None:
        search = SystemSearch(place)
        for rest_s in search.rests_s():
            if self.wait(rest_s):
                return
            for each in search.look(self.monitors):
                with self._changed:
                    self.monitors = [*self.monitors, each]
                self._start(each)

    def _start(self, monitor: Monitor) -> None:
        with self._changed:
            self._busy.add(monitor)
        # A daemon, so that a target that hangs cannot keep the process from ending.
        threading.Thread(target=self._run, args=(monitor,), name="qtop-target", daemon=True).start()

    def _run(self, monitor: Monitor) -> None:
        try:
            with monitor:
                self._work(monitor)
        except SeveralSystems as found:
            within = monitors_within(monitor, found.addresses)
            with self._changed:
                self.monitors = [
                    new for old in self.monitors for new in (within if old is monitor else [old])
                ]
            for each in within:
                self._start(each)
        finally:
            with self._changed:
                self._busy.remove(monitor)
                self._changed.notify_all()


def outcome_of(call: Callable[[], T]) -> T | QtopError:
    """Its result or its fault, whatever that is. Only the finding of several systems is raised."""
    try:
        return call()
    except SeveralSystems:
        raise
    except QtopError as fault:
        return fault
    except Exception as error:
        return Unsupported(f"qtop failed: {type(error).__name__}")
