"""What every tab shares: a listing that follows the polls, with cards above and details below."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol, cast

from msgspec import Struct
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal

from qtop.model import Ability, Alert, JobFilter
from qtop_tui import format
from qtop_tui.console.keys import COPY, HISTORY, LIST_KEYS, MARK, Key, bind, bindings
from qtop_tui.console.lines import Line, Span, Tone, badge, gap, paragraph, spread
from qtop_tui.console.messages import HintsChanged
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.acting import ActingListing
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.cards import Card, draw_cards
from qtop_tui.console.widgets.columns import Row
from qtop_tui.console.widgets.details import Details, DetailsContent
from qtop_tui.console.widgets.table import Seamed, Table

_SHORT_TERMINAL = 22
_HOW_TO_MAKE_A_STORE = """Make one, with its workers:  qtop work
Or open another:  qtop FILE_OR_URL
Or look around first:  qtop demo"""


class Navigator(Protocol):
    """The main screen. A key awaits these, so that the next key reaches the tab that they open."""

    async def show_jobs(self, wanted: JobFilter, cause_label: str = "") -> None: ...
    async def show_alert(self, alert: Alert) -> None: ...


class EmptyText(Struct):
    """What a table says in place of rows."""

    title: str
    advice: str = ""


class HistorySubject(Struct):
    """The whole target, unless a queue or a task is given."""

    queue: str | None = None
    task: str | None = None
    at: float | None = None  # The moment to open at, in seconds since 1970.
    duration_s: float = 0  # How much of what follows it should be in view.


class View(ActingListing[Row]):
    ABILITY: ClassVar[Ability | None] = None
    STARTS_WITH_DETAILS: ClassVar[bool] = True
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(LIST_KEYS),
        bind("enter", "enter"),
        bind("J", "scroll_details(1)"),
        bind("K", "scroll_details(-1)"),
    ]

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self.error: str | None = None  # Why this view's own rows could not be fetched.
        self.wants_details = self.STARTS_WITH_DETAILS
        self.table.placeholder = self._draw_placeholder
        self.notice = Canvas()
        self.details = Details()
        self.details.display = False
        self._cards = Canvas(self._draw_cards)
        self._toolbar = Canvas(self._draw_toolbar)

    # What each view defines.

    def load(self) -> None:
        """Get the rows for the latest poll, now or later, and pass them to `set_rows`."""
        raise NotImplementedError

    def describe(self, row: Row) -> DetailsContent:
        raise NotImplementedError

    def empty_text(self) -> EmptyText:
        raise NotImplementedError

    def no_match_text(self) -> EmptyText:
        return EmptyText(f"No {self.NOUN}s match '{self.filter_text}'", "Press esc to clear the filter.")

    def error_text(self, error: str) -> EmptyText:
        return EmptyText(error, "Press r to retry.")

    def task_history(self, task: str, queue: str | None) -> HistorySubject:
        """Only a source that lists its tasks keeps a history of each."""
        return HistorySubject(task=task) if "tasks" in self.poller.abilities else HistorySubject(queue=queue)

    def history_subject(self, row: Row) -> HistorySubject:
        return HistorySubject()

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
        latest = self.poller.latest
        return latest is not None and self.ABILITY in (None, *latest.abilities)

    def update(self) -> None:
        shown = self.table.rows
        if self.is_supported and (self.rows is None or not self.poller.error):
            self.load()
        if self.table.rows is shown:
            self.redraw()

    def redraw(self) -> None:
        self._show(self.table.rows)

    def hints(self) -> list[Key]:
        return [key for key in self.KEYS if key.hint and self.allows(key) and self.applies(key)]

    def shared_keys(self) -> list[Key]:
        """Those that work on any list, unless this view describes them itself."""
        own = {key.key for key in self.KEYS}
        return [key for key in (*[MARK] * self.can_mark, COPY, HISTORY) if key.key not in own]

    def allows(self, key: Key) -> bool:
        return self.is_supported and not (key.needs and self.poller.refusal(key.needs))

    # The list.

    def compose(self) -> ComposeResult:
        yield self._cards
        yield self.notice
        yield Horizontal(self._toolbar, classes="toolbar")
        yield Seamed(*self.table.seams, self.table)
        yield self.details

    @property
    def navigator(self) -> Navigator:
        return cast(Navigator, self.screen)

    @property
    def rows_height(self) -> int:
        return len(self.rows or ()) * (2 if self.table.second_line else 1)

    def set_error(self, error: Exception | None) -> None:
        if (text := str(error) if error else None) != self.error:
            self.error = text
            self.redraw()

    def filters(self) -> Line:
        """What narrows the list, beside the typed filter."""
        return []

    def ago(self, seconds: float | None) -> str:
        """An age from the latest poll, which ticks between polls."""
        return format.ago(None if seconds is None else seconds + self.poller.elapsed_s)

    def show_details(self) -> None:
        row = self.table.selected
        self.details.display = self.wants_details and row is not None
        if self.wants_details and row is not None:
            self.details.show(self.describe(row))

    # Keys and clicks.

    async def action_history(self) -> None:
        from qtop_tui.console.screens.history import HistoryScreen

        row = self.table.selected
        subject = HistorySubject() if row is None else self.history_subject(row)
        await self.app.push_screen(HistoryScreen(self.poller, subject))

    async def action_enter(self) -> None:
        if self.is_filtering:
            await self.keep_filter()
        else:
            await self.run_action("open")

    async def action_open(self) -> None:
        self.toggle_details()

    def toggle_details(self) -> None:
        self.wants_details = not self.wants_details
        self._redraw_around_table()

    def action_back(self) -> None:
        if self.wants_details and not (self.STARTS_WITH_DETAILS or self.is_filtering):
            self.toggle_details()
        elif self.table.marks and not self.is_filtering:
            self.clear_marks()
        else:
            self.clear_filter()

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
            widget.dimmed = bool(self.poller.error or self.error)
        self.table.second_line = None if self.poller.monitor.settings.console.compact else self.second_line()
        self.table.use_columns(self.columns())
        self.table.show(rows, from_top=from_top)
        self._redraw_around_table()

    def _redraw_around_table(self) -> None:
        self._cards.redraw()
        self._toolbar.redraw()
        self.show_details()
        self.post_message(HintsChanged())

    def _draw_cards(self, width: int) -> list[Line]:
        tight = self.poller.monitor.settings.console.compact or self.app.size.height < _SHORT_TERMINAL
        return draw_cards([] if self.poller.lacks_store else self.cards(), width, tight=tight)

    def _draw_toolbar(self, width: int) -> list[Line]:
        marks = [badge(f"{len(self.table.marks):,} marked", "accent"), gap(1)] if self.table.marks else []
        left = [gap(1), *marks, *self.filters()]
        if self.filter_text and not self.is_filtering:
            left += [Span("/ ", "accent"), Span(self.filter_text, "strong"), gap(1)]
        if (marks or self.filter_text) and not self.is_filtering:
            left.append(Span(f" esc {'unmarks' if marks else 'clears'}", "muted"))
        if self.error and self.table.rows:
            left = [gap(1), *marks, Span(f"✖ {self.error}", "critical")]
        by = f", by {column.title.lower()}" if (column := self.table.order.column) else ""
        has_count = self.rows is not None and not self.poller.lacks_store
        right = [Span(f" {self.summary()}{by} ", "muted")] if has_count else []
        return [spread(left, right, width)]

    def _draw_placeholder(self, width: int) -> list[Line]:
        text = self._why_no_rows()
        tone: Tone = "critical" if self.error else "strong"
        return [*paragraph(text.title, width, tone), [], *paragraph(text.advice, width, "muted")]

    def _why_no_rows(self) -> EmptyText:
        things, latest = f"{self.NOUN}s", self.poller.latest
        if latest is None and self.poller.error:
            return EmptyText("No data yet", "qtop keeps trying. Press r to retry now.")
        if self.poller.lacks_store and not self.rows:
            title = f"There is no store yet at\n{self.poller.monitor.target.label}"
            return EmptyText(title, _HOW_TO_MAKE_A_STORE)
        if latest and not self.is_supported:
            source = self.poller.monitor.source.name
            return EmptyText(f"{source} does not list {things}", "Its counts are under 2 Queues.")
        if self.error:
            return self.error_text(self.error)
        if self.rows is None:
            return EmptyText(f"Loading {things}…")
        if self.rows:
            return self.no_match_text()
        return self.empty_text()
