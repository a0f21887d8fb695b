"""What is firing, and what changed?"""

from collections.abc import Hashable, Sequence
from functools import partial

from qtop.errors import QtopError
from qtop.model import Alert, Event
from qtop.text import plural
from qtop_tui import format
from qtop_tui.console.feed import Feed
from qtop_tui.console.fetcher import Fetcher
from qtop_tui.console.keys import FILTER, Key
from qtop_tui.console.lines import Line, Span, fields, paragraph, pill
from qtop_tui.console.messages import ShowAlert
from qtop_tui.console.views.base import View
from qtop_tui.console.widgets.canvas import Drawing
from qtop_tui.console.widgets.columns import Column, cell

Entry = Alert | Event


def _origin(entry: Entry) -> Line:
    if isinstance(entry, Alert):
        return [pill(f"{entry.severity:<8}", entry.severity)]
    return [Span(f" {format.text(entry.actor)}", "muted")]


def _when(entry: Entry) -> Line:
    if isinstance(entry, Event):
        return cell(format.ago(entry.age_s), "muted")
    return cell(format.UNKNOWN if entry.firing_s is None else f"for {format.span(entry.firing_s)}")


def _what(entry: Entry) -> str:
    return (entry.rule if isinstance(entry, Alert) else entry.action).replace("_", " ")


_COLUMNS: list[Column[Entry]] = [
    Column(" Level/Who", _origin, shrinks_to=14),
    Column("When", _when, numeric=True),
    Column("What", lambda e: cell(_what(e), "strong" if isinstance(e, Alert) else "accent"), shrinks_to=13),
    Column("Message", lambda entry: cell(format.text(entry.message)), shrinks_to=38),
]


class AlertsView(View[Entry]):
    NOUN = "alert"
    KEYS = (Key("enter", "open", "show", "Go to what the alert is about"), FILTER)

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._fetcher: Fetcher[list[Event]] = Fetcher(self, self._show_events)
        self._events: list[Event] = []

    def identify(self, row: Entry) -> Hashable:
        return (row.rule, row.queue) if isinstance(row, Alert) else (row.at, row.message)

    def columns(self) -> Sequence[Column[Entry]]:
        return _COLUMNS

    def load(self) -> None:
        self.present([*self._alerts, *self._events])
        if self._has_log:
            self._fetcher.fetch(self.feed.monitor.events)

    def searchable(self, row: Entry) -> str:
        return f"{_origin(row)[0].text} {_what(row)} {row.message}"

    def filters(self) -> Line:
        if self.rows is None:
            return []
        firing = self._alerts
        return [Span(f"{plural(len(firing), 'alert')} firing  ", firing[0].severity if firing else "ok")]

    def summary(self) -> str:
        if self.filter_text.strip():
            return f"Showing {len(self.table.rows):,} of {len(self.rows or ()):,}"
        if self._has_log:
            return plural(len(self._events), "recent event")
        return f"{self.feed.monitor.source.name} keeps no log"

    def describe(self, row: Entry) -> tuple[str, Drawing]:
        return _what(row), partial(_draw_entry, row)

    def when_empty(self) -> tuple[str, str]:
        return "No alert is firing", "Operator actions and lost workers are logged here." * self._has_log

    def applies(self, key: Key) -> bool:
        return key is FILTER or isinstance(self.table.selected, Alert)

    def action_open(self) -> None:
        if isinstance(alert := self.table.selected, Alert):
            self.post_message(ShowAlert(alert))

    @property
    def _alerts(self) -> list[Alert]:
        return self.feed.reading.snapshot.alerts if self.feed.reading else []

    @property
    def _has_log(self) -> bool:
        return self.feed.reading is not None and "log" in self.feed.reading.abilities

    def _show_events(self, result: list[Event] | QtopError) -> None:
        self.set_fault(result if isinstance(result, QtopError) else None)
        if isinstance(result, list):
            self._events = result
            self.present([*self._alerts, *result])


def _draw_entry(entry: Entry, width: int) -> list[Line]:
    if isinstance(entry, Alert):
        pairs = [("Since", format.moment(entry.since)), ("Queue", format.text(entry.queue))]
    else:
        pairs = [("At", format.moment(entry.at)), ("By", format.text(entry.actor))]
    return [*paragraph(entry.message, width), *fields(pairs, width)]
