"""The screen for one target: its poller, its bars, and the switch between tabs."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from textual.app import ComposeResult, SystemCommand
from textual.binding import BindingType
from textual.events import ScreenResume
from textual.timer import Timer

from qtop.model import Alert, JobFilter, Snapshot
from qtop_tui.console import bars
from qtop_tui.console.ended_alerts import EndedAlerts
from qtop_tui.console.keys import (
    BACK,
    FLEET,
    GLOBAL_KEYS,
    HELP,
    HISTORY,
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
from qtop_tui.console.lines import Line, Span
from qtop_tui.console.poller import Poller
from qtop_tui.console.screens.front import TICK_S, FrontScreen, palette_commands
from qtop_tui.console.views import TABS, view_class
from qtop_tui.console.views.base import View
from qtop_tui.console.widgets.canvas import Canvas

if TYPE_CHECKING:
    from qtop_tui.console.views.failures import FailuresView
    from qtop_tui.console.views.jobs import JobsView
    from qtop_tui.console.views.workers import WorkersView

_TAB_KEYS = [Key(str(n), f"open({tab!r})", None, f"Go to {tab.title()}") for n, tab in enumerate(TABS, 1)]
_ANY_TAB = Key(f"1-{len(TABS)}", "", None, "Switch tab; also tab, ← →")
_KEYS = (FLEET, *_TAB_KEYS, *GLOBAL_KEYS)


class MainScreen(FrontScreen, inherit_bindings=False):
    BLANK = True  # Its children cover it.
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(_KEYS),
        bind("tab,right", "step(1)"),
        bind("shift+tab,left", "step(-1)"),
    ]

    def __init__(self, poller: Poller, fleet: Sequence[Poller], tab: str = TABS[0]) -> None:
        super().__init__()
        self.poller = poller
        self.tab = tab
        self._fleet = fleet
        self._views = {tab: view_class(tab)(poller)}
        self._ended = EndedAlerts(self, poller, self._top.redraw)
        self._switching = asyncio.Lock()
        self._tab_is_chosen = tab != TABS[0]
        self._ticker: Timer | None = None

    @property
    def view(self) -> View[Any]:
        return self._views[self.tab]

    def compose(self) -> ComposeResult:
        yield self._top
        yield self.view
        yield self._footer

    def on_mount(self) -> None:
        self.set_focus(self.view.table)
        self._schedule_tick()

    def redraw(self) -> None:
        self._top.redraw()
        self.view.notice.redraw()
        self.view.redraw()

    def commands(self) -> Iterator[SystemCommand]:
        allowed = filter(self.view.allows, [*self.view.KEYS, *self.view.shared_keys()])
        yield from palette_commands(self.view, allowed)
        yield from palette_commands(self, _KEYS)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (action == "step" and self.view.is_filtering)

    async def action_open(self, tab: str) -> None:
        self._tab_is_chosen = True
        async with self._switching:  # A key and a click may both ask while a view is being mounted.
            if tab != self.tab:
                with self.app.batch_update():
                    await self._switch_to(tab)

    async def action_step(self, direction: int) -> None:
        await self.action_open(TABS[(TABS.index(self.tab) + direction) % len(TABS)])

    def action_refresh(self) -> None:
        self.poller.refresh()
        self.view.reload()

    def action_toggle_polling(self) -> None:
        self.poller.toggle_pause()
        self.redraw_bars()

    async def action_help(self) -> None:
        from qtop_tui.console.screens.help import HelpDialog

        view = self.view
        own = [*view.KEYS, *([REVERSE] if SORT in view.KEYS else [])]
        everywhere = [*([FLEET] if self._fleet[1:] else []), _ANY_TAB, *GLOBAL_KEYS]
        shared = {"Everywhere": everywhere, "Lists": [*MOVING_KEYS, *view.shared_keys(), BACK]}
        await self.app.push_screen(HelpDialog({self.tab.title(): own}, shared, self.poller.refusal))

    async def action_headline(self) -> None:
        if self.poller.latest is None:
            return
        snapshot = self.poller.latest.snapshot
        if alert := next(
            (each for each in snapshot.unacknowledged if each.queue == snapshot.headline_queue), None
        ):
            await self.show_alert(alert)
            return
        await self.action_open("queues")
        if snapshot.headline_queue is not None:
            self.view.select(snapshot.headline_queue)

    async def show_jobs(self, wanted: JobFilter, cause_label: str = "") -> None:
        await self.action_open("jobs")
        cast("JobsView", self.view).show_only(wanted, cause_label)

    def on_screen_resume(self, event: ScreenResume) -> None:
        if not self.stack_updates:
            event.refresh_styles = False  # This is the first time, and mounting has just applied them.
        self.redraw_bars()

    def on_acted(self) -> None:
        self.action_refresh()

    @property
    def _notice(self) -> Canvas:
        return self.view.notice

    async def _switch_to(self, tab: str) -> None:
        self.view.notice.show(None)
        self.view.display = False
        if tab not in self._views:
            self._views[tab] = view_class(tab)(self.poller)
            await self.mount(self._views[tab], before=self._footer)
        self.tab = tab
        self.view.display = True
        self.set_focus(self.view.table)
        self._top.redraw()
        self.view.update()

    async def show_alert(self, alert: Alert) -> None:
        """Open the place where the alert can be understood and fixed."""
        abilities = self.poller.abilities
        queues = self.poller.latest.snapshot.queues if self.poller.latest else []
        # A failure rate outlives the failed jobs, once they are retried or discarded.
        fixed = any(q.name == alert.queue and q.failed == q.dead == 0 and not q.top_failure for q in queues)
        if alert.rule in ("dead_jobs", "failure_rate") and "failures" in abilities and not fixed:
            await self.action_open("failures")
            cast("FailuresView", self.view).show_queue(alert.queue)
        elif alert.rule == "stuck" and "jobs" in abilities:
            await self.show_jobs(JobFilter(states=("processing",), queue=alert.queue))
        elif alert.queue is not None:
            await self.action_open("queues")
            self.view.select(alert.queue)
        elif alert.rule in ("no_workers", "stale_workers"):
            await self.action_open("workers")
            cast("WorkersView", self.view).show_stale()
        else:
            await self.action_open("alerts")
            self.view.select((alert.rule, None))

    def redraw_bars(self) -> None:
        self._top.redraw()
        self._footer.redraw()

    def show_poll(self) -> None:
        self._schedule_tick()
        self._top.redraw()
        self.view.update()
        self.call_after_refresh(self._ended.follow)
        if self.poller.latest and not self._tab_is_chosen:
            self.call_next(self._choose_first_tab, self.poller.latest.snapshot)

    async def _choose_first_tab(self, snapshot: Snapshot) -> None:
        """A source that knows nothing of workers opens on Queues, unless the user has chosen a tab."""
        if not self._tab_is_chosen:
            no_figures = snapshot.workers is None and snapshot.summary.total is None
            await self.action_open("queues" if no_figures else self.tab)

    def _schedule_tick(self) -> None:
        if self._ticker:
            self._ticker.stop()
        self._ticker = self.set_interval(TICK_S, self._tick)

    def _tick(self) -> None:
        if self not in self.app.screen_stack:
            return
        if self.poller.state == "Paused":
            self._top.redraw()
        else:
            self.redraw()

    def _draw_top(self, width: int) -> list[Line]:
        poller = self.poller
        return [
            *bars.header(poller, self._fleet, self.tab, width),
            *bars.headline(poller, [] if self.tab == "alerts" else self._ended.ages_s, width),
            *bars.banner(poller, width),
        ]

    def _draw_footer(self, width: int) -> list[Line]:
        if self.view.is_filtering:
            return [[*bars.hints(TYPING_HINTS), Span(self.view.filter_hint())]]
        if self.poller.paused_by_user:
            keys = [RESUME_POLLING, *self.view.hints(), REFRESH]
        else:
            keys = [*self.view.hints(), REFRESH, TOGGLE_POLLING]
        shared = [key for key in self.view.shared_keys() if self.view.table.rows or key is HISTORY]
        return bars.footer([*keys, *shared, SETTINGS], [HELP, QUIT], width)
