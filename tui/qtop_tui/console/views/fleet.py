"""Which target is in trouble?"""

from collections.abc import Hashable, Sequence
from functools import partial

from msgspec import Struct
from textual.app import ComposeResult
from textual.containers import Horizontal

from qtop.errors import QtopError
from qtop.text import clean
from qtop_tui import format
from qtop_tui.console import bars
from qtop_tui.console.background import Fetcher
from qtop_tui.console.charts.figures import PENDING
from qtop_tui.console.charts.plot import sparkline
from qtop_tui.console.charts.timeline import Timeline
from qtop_tui.console.lines import Line, Span, Tone, badge, cropped, gap, paragraph, spread
from qtop_tui.console.messages import HintsChanged
from qtop_tui.console.poller import Poller
from qtop_tui.console.tones import SYMBOLS, TARGET_TONES
from qtop_tui.console.views.listing import Listing
from qtop_tui.console.views.trends import WHOLE_TARGET
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.columns import Column, cell, count_column
from qtop_tui.console.widgets.details import Details, DetailsContent
from qtop_tui.target_rows import TargetRow

_TREND_WIDTH = 8
_TREND_SPAN_S, _TREND_ROWS = 10, 90
_TREND_EVERY_S = 20
_LONGEST_NAME = 40
_MOST_ALERTS = 50
_HEADLINE_FITS = 110
_AROUND_THE_ROWS = 12


class Member(Struct):
    poller: Poller
    row: TargetRow


class _Backlog:
    """A target's pending jobs over the last quarter of an hour."""

    def __init__(self, view: "FleetView", poller: Poller) -> None:
        self.line: Line = [gap(_TREND_WIDTH)]
        self._poller = poller
        self._fetcher: Fetcher[Line] = Fetcher(view, self._keep, every_s=_TREND_EVERY_S)

    def follow(self) -> None:
        if "history" in self._poller.abilities and self._poller.state == "Live" and self._fetcher.is_due:
            self._fetcher.fetch(self._read)

    def _read(self) -> Line:
        found = self._poller.monitor.past.trends("queue", [WHOLE_TARGET], _TREND_SPAN_S, _TREND_ROWS)
        timeline = Timeline.of_trend(found[WHOLE_TARGET], self._poller.source_time)
        return sparkline(timeline.dots(PENDING, _TREND_WIDTH), _TREND_WIDTH, PENDING.tone)

    def _keep(self, result: Line | QtopError) -> None:
        self.line = [gap(_TREND_WIDTH)] if isinstance(result, QtopError) else result


def _name(member: Member) -> Line:
    return [Span(bars.shortened(clean(member.row.name), _LONGEST_NAME), "strong")]


def _status(member: Member) -> Line:
    return [badge(f"{member.row.status:<8}", TARGET_TONES[member.row.status])]


def _headline(member: Member) -> Line:
    tone = TARGET_TONES[member.row.status]
    paused = (
        [Span(f"Paused {format.span(member.poller.age_s)} · ", "warning")] if member.poller.paused else []
    )
    return [*paused, Span(member.row.headline, "plain" if tone == "ok" else tone)]


class FleetView(Listing[Member]):
    NOUN = "target"

    def __init__(self, pollers: Sequence[Poller]) -> None:
        super().__init__()
        self.notice, self.details = Canvas(), Details()
        self._pollers = pollers
        self._backlogs: dict[Poller, _Backlog] = {}
        self._toolbar = Canvas(self._draw_toolbar)
        self._follows_worst = True  # Until the cursor is moved.
        self._columns: list[Column[Member]] = [
            Column("Target", _name, lambda each: each.row.name, shrinks_to=14, cuts_middle=True),
            Column(" Status", _status, lambda each: each.row.rank()),
            count_column("Workers", lambda each: each.row.workers),
            count_column("Pending", lambda each: each.row.pending),
            Column("Trend", lambda each: self._backlog_of(each.poller).line),
            Column("Headline", _headline, shrinks_to=16),
        ]
        self.table.on_move = self._follow_cursor
        self.table.placeholder = lambda width: [cell("No target matches", "strong")]

    def compose(self) -> ComposeResult:
        yield from (self.notice, Horizontal(self._toolbar, classes="toolbar"), self.table, self.details)

    def identify(self, row: Member) -> Hashable:
        return row.poller

    def columns(self) -> Sequence[Column[Member]]:
        return self._columns

    def searchable(self, row: Member) -> str:
        return f"{row.row.name} {row.poller.monitor.target.label} {row.row.status} {row.row.headline}"

    def update(self) -> None:
        members = [Member(poller, poller.row) for poller in self._pollers]
        self.set_rows(sorted(members, key=lambda each: each.row.rank()), from_top=self._follows_worst)
        for place in self.table.in_view:
            self._backlog_of(self.table.rows[place].poller).follow()

    def hold_cursor(self) -> None:
        """From now on it stays with its target, wherever that moves."""
        self._follows_worst = False

    def action_back(self) -> None:
        self.clear_filter()

    def _follow_cursor(self) -> None:
        if self.table.cursor:
            self.hold_cursor()
        self._show_details()

    def _backlog_of(self, poller: Poller) -> _Backlog:
        if poller not in self._backlogs:
            self._backlogs[poller] = _Backlog(self, poller)
        return self._backlogs[poller]

    def _show(self, rows: Sequence[Member], *, from_top: bool = False) -> None:
        # Where it would be cut short beside the figures, the headline goes under them, if there is room.
        width, height = self.app.size
        has_two_lines = width < _HEADLINE_FITS and 2 * len(self._pollers) <= height - _AROUND_THE_ROWS
        self.table.second_line = (lambda each: [gap(2), *_headline(each)]) if has_two_lines else None
        self.table.use_columns(self._columns[:-1] if has_two_lines else self._columns)
        self.table.show(rows, from_top=from_top)
        self._redraw_around_table()

    def _redraw_around_table(self) -> None:
        self._toolbar.redraw()
        self._show_details()
        self.post_message(HintsChanged())

    def _show_details(self) -> None:
        self.details.display = (member := self.table.selected) is not None
        if member:
            self.details.show(DetailsContent(member.row.name, partial(_draw_details, member)))

    def _draw_toolbar(self, width: int) -> list[Line]:
        left = [gap(1)]
        if self.filter_text and not self.is_filtering:
            left += [Span("/ ", "accent"), Span(self.filter_text, "strong"), Span("  esc clears", "muted")]
        return [spread(left, [Span(f" {self.summary()} ", "muted")], width)]


def _draw_details(member: Member, width: int) -> list[Line]:
    poller, target = member.poller, member.poller.monitor.target
    mode = [Span("  read-only", "muted")] if target.read_only else []
    lines = [cropped([bars.status(poller), gap(2), Span(target.label, "muted"), *mode], width)]
    snapshot = poller.latest.snapshot if poller.latest and not poller.error else None
    if snapshot is None or not snapshot.unacknowledged:
        lines += paragraph(member.row.headline, width, "critical" if poller.error else "plain")
    for alert in snapshot.alerts[:_MOST_ALERTS] if snapshot else ():
        tone: Tone = "muted" if alert.acknowledged_by else alert.severity
        text = f"{alert.message} {format.acknowledgement(alert)}"
        lines += paragraph(text, width, tone, [Span(f"{SYMBOLS[tone]} ", tone)])
    return lines
