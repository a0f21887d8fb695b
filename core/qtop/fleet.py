"""Several targets at once. Each has its own monitor, credential and thread, so none affects another."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from qtop.config import Settings
from qtop.discovery import SystemSearch, may_gain_systems, monitors_within
from qtop.errors import BadInput, QtopError, SeveralSystems, TooLarge
from qtop.masking import mask_url
from qtop.model import Capabilities, Snapshot
from qtop.monitor import Monitor
from qtop.sources.base import Source
from qtop.targets import Target, resolve_target

MOST_TARGETS = 500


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
