"""Polls targets side by side for `qtop watch`, and passes each outcome to the notifiers."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from qtop.discovery import system_name, system_of
from qtop.errors import QtopError, SeveralSystems, Unavailable, outcome_of
from qtop.fleet import Fleet
from qtop.model import JudgedSnapshot
from qtop.monitor import Monitor
from qtop.notify.notifier import Notifier
from qtop.notify.unreachable import unreachable_alert
from qtop.text import duration

_CHECK_EVERY_S = 1


class Watch:
    def __init__(self, notifiers: Sequence[Notifier], timeout_s: float, interval_ms: int | None) -> None:
        self._notifiers, self._timeout_s, self._interval_ms = notifiers, timeout_s, interval_ms
        self._polling_since: dict[Monitor, float] = {}
        self._noted: set[Monitor] = set()
        self._stopping = threading.Event()

    def once(self, monitors: Sequence[Monitor]) -> bool:
        """Whether all that there was to tell has been delivered."""
        Fleet(monitors, partial(self._poll, is_first=True)).wait(self._timeout_s)
        self._report_hung(0)
        with ThreadPoolExecutor(len(self._notifiers) or 1) as senders:
            return all(list(senders.map(Notifier.send_all, self._notifiers)))

    def for_ever(self, monitors: Sequence[Monitor]) -> None:
        """Until it is interrupted."""
        senders = [_started(notifier.send_until_stopped) for notifier in self._notifiers]
        fleet = Fleet(monitors, self._keep_polling)
        fleet.keep_looking()
        try:
            while not self._stopping.wait(_CHECK_EVERY_S):
                self._report_hung(self._timeout_s)
            raise QtopError("qtop failed while it watched a target, and has stopped.")
        finally:
            self._stopping.set()
            for notifier in self._notifiers:
                notifier.stop()
            fleet.wait(_CHECK_EVERY_S)  # For each to save its latest polls.
            for sender in senders:
                sender.join()

    def _keep_polling(self, monitor: Monitor) -> None:
        rest_s, is_first = 0.0, True
        while not self._stopping.wait(rest_s):
            began = time.monotonic()
            try:
                self._poll(monitor, is_first=is_first)
            except Exception as error:
                if not isinstance(error, SeveralSystems):
                    self._stopping.set()  # Better to be restarted than to leave one target unwatched.
                raise
            rest_s, is_first = monitor.rest_s(time.monotonic() - began, self._interval_ms), False

    def _poll(self, monitor: Monitor, *, is_first: bool) -> None:
        self._polling_since[monitor] = time.monotonic()
        try:
            poll = partial(monitor.settled_poll, self._timeout_s) if is_first else monitor.poll
            outcome = outcome_of(partial(poll, is_brief=True))
        except SeveralSystems as found:
            for notifier in self._notifiers:
                notifier.note_several(monitor.target, list(map(system_name, found.addresses)))
            raise
        finally:
            del self._polling_since[monitor]
        if monitor not in self._noted and not isinstance(outcome, QtopError):
            self._note_system(monitor, outcome)
        self._observe(monitor, outcome)

    def _note_system(self, monitor: Monitor, first: JudgedSnapshot) -> None:
        """It may not be alone if the search for others gave up, which raises a `store` alert."""
        self._noted.add(monitor)
        is_alone = not monitor.target.found_in and all(each.rule != "store" for each in first.alerts)
        for notifier in self._notifiers:
            notifier.note_systems(monitor.target.origin, [system_of(monitor) or first.kind], are_all=is_alone)

    def _report_hung(self, after_s: float) -> None:
        for monitor, since in list(self._polling_since.items()):
            if (waited_s := time.monotonic() - since) >= after_s:
                label = monitor.target.label
                self._observe(monitor, Unavailable(f"No reply from {label} for {duration(waited_s)}."))

    def _observe(self, monitor: Monitor, outcome: JudgedSnapshot | QtopError) -> None:
        seen = unreachable_alert(monitor.target, outcome) if isinstance(outcome, QtopError) else outcome
        for notifier in self._notifiers:
            notifier.observe(monitor.target, system_of(monitor), seen)


def _started(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="qtop-notify", daemon=True)
    thread.start()
    return thread
