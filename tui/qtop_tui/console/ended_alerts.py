"""Keeps track of the alerts that have lately ended, so that a quiet headline can point to them."""

from collections.abc import Callable
from functools import partial

from textual.widget import Widget

from qtop.errors import QtopError
from qtop.model import AlertSpan
from qtop.times import epoch_s
from qtop_tui.console.background import Fetcher
from qtop_tui.console.poller import Poller

MOST_COUNTED = 100

_LATELY_S = 12 * 3600


class EndedAlerts:
    def __init__(self, owner: Widget, poller: Poller, on_change: Callable[[], object]) -> None:
        self._poller = poller
        self._on_change = on_change
        self._fetcher: Fetcher[list[AlertSpan]] = Fetcher(owner, self._keep, every_s=15)
        self._ends: list[float] = []

    @property
    def ages_s(self) -> list[float]:
        now = self._poller.source_time
        return [max(0, now - end) for end in self._ends if now - end < _LATELY_S]

    def follow(self) -> None:
        latest = self._poller.latest
        is_quiet = latest and latest.snapshot.status == "ok" and "history" in self._poller.abilities
        if is_quiet and self._fetcher.is_due and not self._poller.error:
            self._fetcher.fetch(partial(self._poller.monitor.past.alert_spans, MOST_COUNTED))

    def _keep(self, result: list[AlertSpan] | QtopError) -> None:
        # An error costs only the note. The Alerts screen says what it is.
        if not isinstance(result, QtopError):
            self._ends = [epoch_s(span.ended_at) for span in result if span.ended_at]
            self._on_change()
