"""What is firing, what has ended, and what changed?"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from qtop.errors import QtopError
from qtop.model import Ability, AckRequest, AlertSpan, Event
from qtop.monitor import Monitor
from qtop.text import clean, plural
from qtop_tui import format
from qtop_tui.console import background
from qtop_tui.console.alert_jobs import AlertJobs, jobs_since
from qtop_tui.console.background import Fetcher
from qtop_tui.console.keys import HISTORY, OUTPUT, Key, bindings
from qtop_tui.console.lines import Line, Span, badge, cropped, fields, paragraph
from qtop_tui.console.messages import Acted, Notice
from qtop_tui.console.poller import Poller
from qtop_tui.console.tones import SYMBOLS
from qtop_tui.console.views.alert_entries import Entry, entries_of
from qtop_tui.console.views.base import EmptyText, HistorySubject, View
from qtop_tui.console.widgets.columns import Column, cell
from qtop_tui.console.widgets.details import DetailsContent

Past = tuple[list[AlertSpan], list[Event]]

_SHOW = Key("enter", "open", "show", "Go to what the alert is about")
_SEARCH = Key("/", "filter", "search", "Search the alerts and the whole log")
_ACK = Key("a", "ack", "acknowledge", "Keep the alert out of the headline for a while", needs="ack")
_ACK_LENGTHS = {"4 hours": 4 * 3600, "1 hour": 3600, "1 day": 86400, "7 days": 7 * 86400}
_MOST_EVENTS = 200
_SECONDS_FIT = 110
_LEAST_MESSAGE = 24
_LONGEST_ACTOR = 18
_BEFORE_THE_MESSAGE = 62


def _level_or_actor(entry: Entry) -> Line:
    if entry.alert and entry.alert.acknowledged_by:
        return [Span("✔ ", "accent"), *cropped([Span(entry.who)], _LONGEST_ACTOR)]
    if entry.is_firing:
        return [badge(f"{entry.tone:<8}", entry.tone)]
    symbol = SYMBOLS[entry.tone] if entry.is_bad else " "
    who = Span(format.text(entry.who), "muted" if entry.event else "plain")
    return [Span(f"{symbol} ", entry.tone), *cropped([who], _LONGEST_ACTOR)]


def _what(entry: Entry) -> Line:
    if entry.event:
        return cell(entry.what, "accent" if entry.tone == "plain" else entry.tone)
    return cell(entry.what, "strong")


class AlertsView(View[Entry]):
    NOUN = "alert"
    KEYS = (_SHOW, _ACK, HISTORY, OUTPUT, _SEARCH)
    BINDINGS: ClassVar[list[BindingType]] = bindings([_ACK])

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._fetcher: Fetcher[Past] = Fetcher(self, self._show_past)
        self._spans: list[AlertSpan] = []
        self._events: list[Event] = []
        self._searched = ""  # The search that found them.
        self._columns: list[Column[Entry]] = [
            Column(" Level/Who", _level_or_actor, shrinks_to=12),
            Column("When", self._when),
            Column(
                "For",
                lambda e: cell("" if e.event else format.length(e.duration_s)),
                numeric=True,
                optional=1,
            ),
            Column("What", _what, shrinks_to=15),
            Column("Message", self._message, shrinks_to=_LEAST_MESSAGE),
        ]

    def identify(self, row: Entry) -> Hashable:
        return row.identity

    def columns(self) -> Sequence[Column[Entry]]:
        return self._columns

    def load(self) -> None:
        self._show_entries()
        self._fetcher.fetch(partial(_read_past, self.poller.monitor, self.poller.abilities, self._search))

    def filter_changed(self) -> None:
        super().filter_changed()
        if self._search != self._searched or self._fetcher.busy:
            self._fetcher.cancel()
            self.load()

    def searchable(self, row: Entry) -> str:
        return f"{row.who} {row.what} {row.kind} {row.task or ''} {row.message}"

    def filters(self) -> Line:
        if self.rows is None:
            return []
        firing = [entry for entry in self.rows if entry.is_firing]
        line = [Span(f"{plural(len(firing), 'alert')} firing  ", firing[0].tone if firing else "ok")]
        if ended := sum(span.ended_at is not None for span in self._spans):
            line.append(Span(f"{ended:,}{'+' * (len(self._spans) == _MOST_EVENTS)} ended  ", "muted"))
        return line

    def summary(self) -> str:
        if self._is_searching:
            return "searching…"
        if self._search:
            return f"{len(self.table.rows):,}{'+' if len(self._events) == _MOST_EVENTS else ''} found"
        return plural(len(self._events), "recent event")

    def describe(self, row: Entry) -> DetailsContent:
        return DetailsContent(row.what, partial(self._draw_entry, row))

    def history_subject(self, row: Entry) -> HistorySubject:
        return HistorySubject(
            row.queue, row.task if row.kind == "slow_task" else None, row.began, row.duration_s or 0
        )

    def job_of(self, row: Entry) -> int | str | AlertJobs | None:
        if row.event:
            return row.event.job
        return AlertJobs.of(row.kind, row.queue, row.task, row.began, row.ended)

    def no_match_text(self) -> EmptyText:
        if self._is_searching:
            return EmptyText("Searching…")
        return EmptyText(f"No alert or log entry matches '{self._search}'", "Press esc to clear the search.")

    def empty_text(self) -> EmptyText:
        if self._search:
            return self.no_match_text()
        return EmptyText(
            "No alert is firing", "Past alerts, operator actions and lost workers are logged here."
        )

    def applies(self, key: Key) -> bool:
        entry = self.table.selected
        if key is OUTPUT:
            return entry is not None and self.job_of(entry) is not None
        if key is _ACK:
            return entry is not None and entry.alert is not None
        return key is not _SHOW or (entry is not None and entry.event is None)

    async def action_open(self) -> None:
        if (entry := self.table.selected) is None:
            return
        if entry.alert:
            await self.navigator.show_alert(entry.alert)
        elif entry.event is None and entry.task:
            await self.navigator.show_jobs(jobs_since(entry.began, entry.queue, entry.task))
        elif entry.event is None:
            await self.action_history()
        elif entry.event.job is not None:
            await self.action_output()

    async def action_ack(self) -> None:
        from qtop_tui.console.screens.chooser import Choice, Chooser

        entry = self.table.selected
        if (refusal := self.poller.refusal("ack")) or entry is None or (alert := entry.alert) is None:
            self.post_message(
                Notice(refusal or "Select an alert that is firing, to acknowledge it.", "warning")
            )
            return
        choices = [Choice(str(seconds), f"For {name}") for name, seconds in _ACK_LENGTHS.items()]
        choices += [Choice("0", "Withdraw the acknowledgement")] if alert.acknowledged_by else []
        title = clean(f"Acknowledge {entry.what} on {self.poller.monitor.target.name}", 200)

        def chosen(seconds: str | None) -> None:
            if seconds is not None:
                self.run_worker(self._acknowledge(AckRequest(alert.rule, alert.queue or "", float(seconds))))

        await self.app.push_screen(Chooser(title, choices), chosen)

    async def _acknowledge(self, request: AckRequest) -> None:
        result = await background.run(partial(self.poller.monitor.acknowledge, request))
        if isinstance(result, QtopError):
            self.post_message(Notice(str(result), "critical"))
        else:
            done = f"Acknowledged {request.term}." if request.for_s else "Withdrawn."
            self.post_message(Notice(done, "ok"))
        self.post_message(Acted())

    @property
    def _search(self) -> str:
        return self.filter_text.strip()

    @property
    def _is_searching(self) -> bool:
        return self._search != self._searched

    def _show_past(self, result: Past | QtopError) -> None:
        self.set_error(result if isinstance(result, QtopError) else None)
        if not isinstance(result, QtopError):
            (self._spans, self._events), self._searched = result, self._search
            self._show_entries()

    def _show_entries(self) -> None:
        alerts = self.poller.latest.snapshot.alerts if self.poller.latest else []
        self.set_rows(entries_of(alerts, self._spans, self._events))

    def _message(self, entry: Entry) -> Line:
        """Its task goes first, unless the part of the message that fits names it."""
        message = Span(format.text(entry.message), entry.tone if entry.event and entry.is_bad else "plain")
        room = max(_LEAST_MESSAGE, self.app.size.width - _BEFORE_THE_MESSAGE)
        is_unnamed = entry.task is not None and entry.task not in entry.message[:room]
        return [Span(f"{entry.task} · ", "strong"), message] if is_unnamed else [message]

    def _when(self, entry: Entry) -> Line:
        if entry.began is None:
            return cell(format.UNKNOWN)
        seconds = entry.event is not None or self.app.size.width >= _SECONDS_FIT
        began = format.brief_clock(entry.began, self.poller.source_time, seconds=seconds)
        if entry.event:
            return cell(began, "muted")
        ended = (
            "now" if entry.ended is None else format.brief_clock(entry.ended, entry.began, seconds=seconds)
        )
        return cell(f"{began}–{ended}")

    def _draw_entry(self, entry: Entry, width: int) -> list[Line]:
        facts: dict[str, object]
        if event := entry.event:
            facts = {
                "At": f"{format.moment(event.at)}, {format.ago(event.age_s)}",
                "By": event.actor,
                "Job": event.job,
            }
        else:
            now, until = self.poller.source_time, entry.alert.acknowledged_until if entry.alert else None
            facts = {
                "Began": entry.began and format.brief_clock(entry.began, now),
                "Ended": entry.ended and format.brief_clock(entry.ended, now),
                "For": format.length(entry.duration_s),
                "Queue": entry.queue,
                "Task": entry.task,
                "Acked by": entry.alert and entry.alert.acknowledged_by,
                "Until": format.short_clock(until) if until else None,
            }
        known = {name: format.text(value) for name, value in facts.items() if value is not None}
        return [
            *paragraph(entry.message, width, entry.tone if entry.is_bad else "plain"),
            *fields(known, width),
        ]


def _read_past(monitor: Monitor, abilities: frozenset[Ability], search: str) -> Past:
    """A server of release 0.1 has no history, and may have no log."""
    return (
        monitor.past.alert_spans(_MOST_EVENTS) if "history" in abilities else [],
        monitor.past.events(_MOST_EVENTS, search or None) if "log" in abilities else [],
    )
