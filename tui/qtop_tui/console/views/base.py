"""What every tab shares: a listing that follows the feed, with cards above and details below."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, Horizontal

from qtop.model import Ability
from qtop_tui import format
from qtop_tui.console.feed import Feed
from qtop_tui.console.keys import LIST_KEYS, Key, bind, bindings
from qtop_tui.console.lines import Line, Span, Tone, gap, paragraph, spread
from qtop_tui.console.messages import HintsChanged, Notice
from qtop_tui.console.operations import Operation, Subjects
from qtop_tui.console.views.listing import Listing
from qtop_tui.console.widgets.canvas import Canvas, Drawing
from qtop_tui.console.widgets.cards import Card, draw_cards
from qtop_tui.console.widgets.columns import Row
from qtop_tui.console.widgets.details import Details
from qtop_tui.console.widgets.table import Table

_SHORT_TERMINAL = 22


class View(Listing[Row]):
    KEYS: ClassVar[tuple[Key, ...]]
    ABILITY: ClassVar[Ability | None] = None
    DETAILS_AT_FIRST: ClassVar[bool] = True
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(LIST_KEYS),
        bind("enter", "enter"),
        bind("J", "scroll_details(1)"),
        bind("K", "scroll_details(-1)"),
    ]

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed = feed
        self.fault: str | None = None  # Why this view's own rows could not be fetched.
        self.wants_details = self.DETAILS_AT_FIRST
        self.table.placeholder = self._draw_placeholder
        self.notice = Canvas()
        self.details = Details()
        self.details.display = False
        self._cards = Canvas(self._draw_cards)
        self._toolbar = Canvas(self._draw_toolbar)

    # What each view defines.

    def load(self) -> None:
        """Get the rows for the latest reading, now or later, and pass them to `present`."""
        raise NotImplementedError

    def describe(self, row: Row) -> tuple[str, Drawing]:
        """The title and content of the details pane."""
        raise NotImplementedError

    def when_empty(self) -> tuple[str, str]:
        """A title, and what to do about it."""
        raise NotImplementedError

    def subjects(self, row: Row) -> Subjects:
        """What an action on this row applies to."""
        return Subjects([str(self.identify(row))])

    def reload(self) -> None:
        """Fetch again whatever `load` leaves alone between polls. The user has asked, or has acted."""

    def cards(self) -> list[Card]:
        return []

    def second_line(self) -> Callable[[Row], Line] | None:
        """What goes under each row, unless the console is compact."""
        return None

    def applies(self, key: Key) -> bool:
        """Whether the key is worth a hint for the selected row."""
        return True

    # What the main screen calls.

    @property
    def is_supported(self) -> bool:
        reading = self.feed.reading
        return reading is not None and self.ABILITY in (None, *reading.abilities)

    def update(self) -> None:
        shown = self.table.rows
        if self.is_supported and (self.rows is None or not self.feed.fault):
            self.load()
        if self.table.rows is shown:
            self.redraw()

    def redraw(self) -> None:
        self._show(self.table.rows)

    def hints(self) -> list[Key]:
        if self.is_filtering:
            return [Key("enter", "", "keep", ""), Key("escape", "", "clear", "")]
        return [key for key in self.KEYS if key.hint and self.allows(key) and self.applies(key)]

    def allows(self, key: Key) -> bool:
        return self.is_supported and not (key.needs and self.feed.refusal(key.needs))

    # The list.

    def compose(self) -> ComposeResult:
        yield self._cards
        yield self.notice
        yield Horizontal(self._filter_box, self._toolbar, classes="toolbar")
        yield Container(*self.table.seams, self.table, classes="seamed")
        yield self.details

    def set_fault(self, fault: Exception | None) -> None:
        if (text := str(fault) if fault else None) != self.fault:
            self.fault = text
            self.redraw()

    def filters(self) -> Line:
        """What narrows the list, beside the typed filter."""
        return []

    def ago(self, seconds: float | None) -> str:
        """An age from the latest reading, which ticks between polls."""
        return format.ago(None if seconds is None else seconds + self.feed.drift_s)

    def show_details(self) -> None:
        row = self.table.selected
        self.details.display = self.wants_details and row is not None
        if self.wants_details and row is not None:
            self.details.show(*self.describe(row))

    async def operate(self, action: str, subjects: Subjects | None) -> None:
        if refusal := self.feed.refusal(action):
            self.post_message(Notice(refusal, "warning"))
        elif subjects is None:
            self.post_message(Notice(f"No {self.NOUN} is selected.", "warning"))
        else:
            await Operation(self.screen, self.feed.monitor, action, subjects).begin()

    # Keys and clicks.

    async def action_act(self, action: str) -> None:
        row = self.table.selected
        await self.operate(action, None if row is None else self.subjects(row))

    async def action_start(self, action: str) -> None:
        await self.operate(action, Subjects())

    async def action_enter(self) -> None:
        if self.is_filtering:
            self._set_filtering(False)
        else:
            await self.run_action("open")

    def action_open(self) -> None:
        self.wants_details = not self.wants_details
        self._redraw_around_table()

    def action_back(self) -> None:
        if self.wants_details and not (self.DETAILS_AT_FIRST or self.is_filtering):
            self.action_open()
        else:
            self._set_filtering(False)
            self.set_filter("")

    def action_scroll_details(self, direction: int) -> None:
        self.details.scroll_half_page(direction)

    def on_resize(self) -> None:
        self.redraw()

    def on_table_moved(self) -> None:
        self.show_details()
        self.post_message(HintsChanged())

    async def on_table_clicked(self, message: Table.Clicked) -> None:
        await self.run_action(message.action)

    # Drawing.

    def _show(self, rows: Sequence[Row], *, from_top: bool = False) -> None:
        for widget in (self.table, self._cards, self.details.canvas):
            widget.dimmed = bool(self.feed.fault or self.fault)
        self.table.second_line = None if self.feed.monitor.settings.console.compact else self.second_line()
        self.table.use_columns(self.columns())
        self.table.show(rows, from_top=from_top)
        self._redraw_around_table()

    def _redraw_around_table(self) -> None:
        self._cards.redraw()
        self._toolbar.redraw()
        self.show_details()
        self.post_message(HintsChanged())

    def _draw_cards(self, width: int) -> list[Line]:
        tight = self.feed.monitor.settings.console.compact or self.app.size.height < _SHORT_TERMINAL
        return draw_cards(self.cards(), width, tight=tight)

    def _draw_toolbar(self, width: int) -> list[Line]:
        left = [gap(1), *self.filters()]
        if self.filter_text and not self.is_filtering:
            left += [Span("/ ", "accent"), Span(self.filter_text, "strong"), Span("  esc clears", "muted")]
        if self.fault and self.table.rows:
            left = [Span(f" ✖ {self.fault}", "critical")]
        by = f", by {column.title.lower()}" if (column := self.table.order.column) else ""
        right = [] if self.rows is None else [Span(f" {self.summary()}{by} ", "muted")]
        return [spread(left, right, width)]

    def _draw_placeholder(self, width: int) -> list[Line]:
        title, advice = self._why_no_rows()
        tone: Tone = "critical" if self.fault else "strong"
        return [*paragraph(title, width, tone), [], *paragraph(advice, width, "muted")]

    def _why_no_rows(self) -> tuple[str, str]:
        things = f"{self.NOUN}s"
        if self.feed.reading is None and self.feed.fault:
            return "No data yet", "qtop keeps trying. Press r to retry now."
        if self.feed.reading is not None and not self.is_supported:
            return f"{self.feed.monitor.source.name} does not list {things}", "Its counts are under 2 Queues."
        if self.fault:
            return self.fault, "Press r to retry."
        if self.rows is None:
            return f"Loading {things}…", ""
        if self.rows:
            return f"No {things} match '{self.filter_text}'", "Press esc to clear the filter."
        return self.when_empty()
