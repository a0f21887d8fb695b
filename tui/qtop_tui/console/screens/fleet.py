"""The screen for several targets: a row for each, worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, cast

from textual.app import ComposeResult, SystemCommand
from textual.binding import BindingType
from textual.timer import Timer

from qtop.text import plural
from qtop_tui.console import bars
from qtop_tui.console.keys import (
    BACK,
    FILTER,
    GLOBAL_KEYS,
    HELP,
    MOVING_KEYS,
    QUIT,
    REFRESH,
    RESUME_POLLING,
    REVERSE,
    SETTINGS,
    SORT,
    TOGGLE_POLLING,
    TYPING_HINTS,
    Key,
    bind,
    bindings,
)
from qtop_tui.console.lines import Line, Span, badge, spread
from qtop_tui.console.poller import Poller
from qtop_tui.console.screens.front import TICK_S, FrontScreen, palette_commands
from qtop_tui.console.tones import SYMBOLS, TARGET_TONES
from qtop_tui.console.views import TABS
from qtop_tui.console.views.fleet import FleetView
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.table import Table

if TYPE_CHECKING:
    from qtop_tui.console.app import ConsoleApp

_ENTER = Key("enter", "enter", "open", "Go into the target; 0 comes back")
_ANY_TAB = Key(f"1-{len(TABS)}", "", None, "Go into the target, at that tab")
_REDRAW_AFTER_S = 0.5  # Polls of many targets share one redraw.


class FleetScreen(FrontScreen, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings((_ENTER, *GLOBAL_KEYS)),
        *(bind(str(number), f"enter({tab!r})") for number, tab in enumerate(TABS, 1)),
        *(bind(key.key, f"list({key.action!r})") for key in (FILTER, SORT, REVERSE, BACK)),
        bind("J", "scroll_details(1)"),
        bind("K", "scroll_details(-1)"),
    ]

    def __init__(self, pollers: Sequence[Poller]) -> None:
        super().__init__()
        self.view = FleetView(pollers)
        self._pollers = pollers
        self._next_redraw: Timer | None = None
        self._has_news = False

    def compose(self) -> ComposeResult:
        yield from (self._top, self.view, self._footer)

    def on_mount(self) -> None:
        self.set_focus(self.view.table)

    def on_screen_resume(self) -> None:
        self.redraw()

    def show_poll(self) -> None:
        if not self._has_news:
            self._has_news = True
            is_starting = any(each.row.status == "waiting" for each in self.view.rows or ())
            self._redraw_in(_REDRAW_AFTER_S / 10 if is_starting else _REDRAW_AFTER_S)

    def redraw(self) -> None:
        self._has_news = False
        if self in self.app.screen_stack:
            self.view.update()
            self._top.redraw()
            self._redraw_in(TICK_S)

    def redraw_bars(self) -> None:
        self.redraw()

    def commands(self) -> Iterator[SystemCommand]:
        return palette_commands(self, (_ENTER, *GLOBAL_KEYS))

    async def action_enter(self, tab: str | None = None) -> None:
        if self.view.is_filtering:
            await self.view.keep_filter()
        elif member := self.view.table.selected:
            app = await self._go_into(member.poller)
            if tab:
                await app.main.action_open(tab)

    async def action_headline(self) -> None:
        worst = min(self._pollers, key=lambda poller: poller.row.rank())
        self.view.select(worst)
        await (await self._go_into(worst)).main.action_headline()

    async def action_list(self, action: str) -> None:
        await self.view.run_action(action)

    def action_scroll_details(self, direction: int) -> None:
        self.view.details.scroll_half_page(direction)

    def action_refresh(self) -> None:
        for poller in self._pollers:
            poller.refresh()

    def action_toggle_polling(self) -> None:
        is_paused = self._is_paused
        for poller in self._pollers:
            if poller.paused_by_user == is_paused:
                poller.toggle_pause()
        self.redraw()

    async def action_help(self) -> None:
        from qtop_tui.console.screens.help import HelpDialog

        own = {"Fleet": [_ENTER, _ANY_TAB, FILTER, SORT, REVERSE], "Lists": MOVING_KEYS}
        await self.app.push_screen(HelpDialog(own, {"Everywhere": GLOBAL_KEYS}))

    async def on_table_clicked(self, message: Table.Clicked) -> None:
        await (self.action_enter() if message.action == "open" else self.view.run_action(message.action))

    @property
    def _notice(self) -> Canvas:
        return self.view.notice

    @property
    def _is_paused(self) -> bool:
        return any(poller.paused_by_user for poller in self._pollers)

    async def _go_into(self, poller: Poller) -> "ConsoleApp":
        app = cast("ConsoleApp", self.app)
        self.view.hold_cursor()
        await app.enter(poller)
        return app

    def _redraw_in(self, seconds: float) -> None:
        if self._next_redraw:
            self._next_redraw.stop()
        self._next_redraw = self.set_timer(seconds, self.redraw)

    def _draw_top(self, width: int) -> list[Line]:
        rows = sorted((each.row for each in self.view.rows or ()), key=lambda row: row.rank())
        header = [Span(" qtop ", "accent"), Span(f" {plural(len(rows), 'target')} ", "strong")]
        for status, count in Counter(row.status for row in rows).items():
            header.append(Span(f" {SYMBOLS[TARGET_TONES[status]]} {count} {status} ", TARGET_TONES[status]))
        paused = [Span("○ Paused  ", "warning")] if all(each.paused for each in self._pollers) else []
        lines = [spread(header, [*paused, badge("0 Fleet", "accent")], width)]
        if not rows:
            return [*lines, []]
        worst, tone = rows[0], TARGET_TONES[rows[0].status]
        if worst.status in ("ok", "acked"):
            calm = "No target has an alert" if worst.status == "ok" else "Every alert is acknowledged"
            return [*lines, [Span(f" {SYMBOLS[tone]} {calm}", tone)]]
        text = f" {SYMBOLS[tone]} {bars.shortened(worst.name, width // 3)}: {worst.headline or worst.status}"
        if tone == "muted":
            return [*lines, [Span(text, tone)]]
        others = sum(TARGET_TONES[row.status] in ("critical", "warning") for row in rows[1:])
        return [*lines, bars.alarm(text, tone, others, [], width)]

    def _draw_footer(self, width: int) -> list[Line]:
        if self.view.is_filtering:
            return [bars.hints(TYPING_HINTS)]
        keys = [
            _ENTER,
            FILTER,
            SORT,
            REFRESH,
            RESUME_POLLING if self._is_paused else TOGGLE_POLLING,
            SETTINGS,
        ]
        return bars.footer(keys, [HELP, QUIT], width)
