"""One poll shared by every client, so that many consoles cost the source no more than one."""

import threading
import time
from collections.abc import Callable

from qtop.errors import QtopError
from qtop.model import JudgedSnapshot
from qtop.monitor import Monitor
from qtop.server.reply import Reply

# For most sources that is 450 ms: just under the shortest interval at which a console polls.
_SHARED_PART_OF_INTERVAL = 0.15
_NEVER = float("-inf")

View = Callable[[JudgedSnapshot], Reply]


class SharedPoll:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._lock = threading.Lock()
        self._outcome: JudgedSnapshot | QtopError = QtopError("Not polled yet.")
        self._views: dict[View, Reply] = {}
        self._began = self._ended = self._changed = _NEVER

    def reply(self, view: View, max_age_s: float | None = None) -> Reply:
        """A view of a recent snapshot. An error is shared too, or each client would wait out a timeout."""
        asked = time.monotonic()
        # With `max_age_s`, a poll from before a change will do, or a busy server would share none.
        changed = _NEVER if max_age_s else self._changed
        usual_s = self._monitor.source.default_interval_ms / 1000
        oldest = asked - (
            usual_s * _SHARED_PART_OF_INTERVAL if max_age_s is None else min(usual_s, max_age_s)
        )
        with self._lock:
            if self._ended < oldest or changed > self._began:
                self._poll()
            if isinstance(self._outcome, QtopError):
                raise self._outcome.with_traceback(None)
            if view not in self._views:
                self._views[view] = view(self._outcome)
            return self._views[view]

    def invalidate(self) -> None:
        """Later requests without `max_age_s` get a poll that began after this moment."""
        self._changed = time.monotonic()

    def _poll(self) -> None:
        began = time.monotonic()
        try:
            self._outcome = self._monitor.poll()
        except QtopError as error:
            self._outcome = error
        self._views, self._began, self._ended = {}, began, time.monotonic()
