"""What is firing, and what changed?"""

from collections.abc import Hashable, Sequence
from functools import partial

from qtop.errors import QtopError
from qtop.model import Alert, Event
from qtop.text import plural
from qtop_tui import format
from qtop_tui.console.background import Fetcher
from qtop_tui.console.keys import Key
from qtop_tui.console.lines import Line, Span, badge, fields, paragraph
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.base import EmptyText, View
from qtop_tui.console.widgets.columns import Column, cell
from qtop_tui.console.widgets.details import DetailsContent

Entry = Alert | Event


def _level_or_actor(entry: Entry) -> Line:
    if isinstance(entry, Alert):
        return [badge(f"{entry.severity:<8}", entry.severity)]
    return [Span(f" {format.text(entry.actor)}", "muted")]


def _when(entry: Entry) -> Line:
    if isinstance(entry, Event):
        return cell(format.ago(entry.age_s), "muted")
    return cell(format.UNKNOWN if entry.firing_s is None else f"for {format.span(entry.firing_s)}")


def _what(entry: Entry) -> str:
    return (entry.rule if isinstance(entry, Alert) else entry.action).replace("_", " ")


_SEARCH = Key("/", "filter", "search", "Search the alerts and the whole log")
_MOST_EVENTS = 200
_COLUMNS: list[Column[Entry]] = [
    Column(" Level/Who", _level_or_actor, shrinks_to=14),
    Column("When", _when, numeric=True),
    Column("What", lambda e: cell(_what(e), "strong" if isinstance(e, Alert) else "accent"), shrinks_to=13),
    Column("Message", lambda entry: cell(format.text(entry.message)), shrinks_to=38),
]


class AlertsView(View[Entry]):
    NOUN = "alert"
    KEYS = (Key("enter", "open", "show", "Go to what the alert is about"), _SEARCH)

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._fetcher: Fetcher[list[Event]] = Fetcher(self, self._show_events)
        self._events: list[Event] = []
        self._searched = ""  # The search that found them.

    def identify(self, row: Entry) -> Hashable:
        return (row.rule, row.queue) if isinstance(row, Alert) else (row.at, row.message)

    def columns(self) -> Sequence[Column[Entry]]:
        return _COLUMNS

    def load(self) -> None:
        self.set_rows([*self._alerts, *self._events])
        if self._has_log:
            self._fetcher.fetch(partial(self.poller.monitor.events, _MOST_EVENTS, self._search or None))

    def filter_changed(self) -> None:
        super().filter_changed()
        if self._search != self._searched or self._fetcher.busy:
            self._fetcher.cancel()
            self.load()

    def searchable(self, row: Entry) -> str:
        return f"{_level_or_actor(row)[0].text} {_what(row)} {getattr(row, 'action', '')} {row.message}"

    def filters(self) -> Line:
        if self.rows is None:
            return []
        firing = self._alerts
        return [Span(f"{plural(len(firing), 'alert')} firing  ", firing[0].severity if firing else "ok")]

    def summary(self) -> str:
        if self._is_searching:
            return "searching…"
        if self._search:
            return f"{len(self.table.rows):,}{'+' if len(self._events) == _MOST_EVENTS else ''} found"
        if self._has_log:
            return plural(len(self._events), "recent event")
        return f"{self.poller.monitor.source.name} keeps no log"

    def describe(self, row: Entry) -> DetailsContent:
        return DetailsContent(_what(row), partial(_draw_entry, row))

    def no_match_text(self) -> EmptyText:
        if self._is_searching:
            return EmptyText("Searching…")
        return EmptyText(f"No alert or log entry matches '{self._search}'", "Press esc to clear the search.")

    def empty_text(self) -> EmptyText:
        if self._search:
            return self.no_match_text()
        return EmptyText(
            "No alert is firing", "Operator actions and lost workers are logged here." * self._has_log
        )

    def applies(self, key: Key) -> bool:
        return key is _SEARCH or isinstance(self.table.selected, Alert)

    async def action_open(self) -> None:
        if isinstance(alert := self.table.selected, Alert):
            await self.navigator.show_alert(alert)

    @property
    def _alerts(self) -> list[Alert]:
        return self.poller.latest.snapshot.alerts if self.poller.latest else []

    @property
    def _search(self) -> str:
        return self.filter_text.strip()

    @property
    def _is_searching(self) -> bool:
        return self._has_log and self._search != self._searched

    @property
    def _has_log(self) -> bool:
        return self.poller.latest is not None and "log" in self.poller.latest.abilities

    def _show_events(self, result: list[Event] | QtopError) -> None:
        self.set_error(result if isinstance(result, QtopError) else None)
        if isinstance(result, list):
            self._events, self._searched = result, self._search
            self.set_rows([*self._alerts, *result])


def _draw_entry(entry: Entry, width: int) -> list[Line]:
    if isinstance(entry, Alert):
        facts = {"Since": format.moment(entry.since), "Queue": format.text(entry.queue)}
    else:
        facts = {"At": format.moment(entry.at), "By": format.text(entry.actor)}
    return [*paragraph(entry.message, width), *fields(facts, width)]
