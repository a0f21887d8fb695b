"""Which targets the console polls, and which one it shows."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from textual.worker import Worker

from qtop.discovery import SystemSearch, may_gain_systems, monitors_within
from qtop.errors import QtopError
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.console import background
from qtop_tui.console.driver import TerminalApp
from qtop_tui.console.messages import Notice
from qtop_tui.console.poller import Poller
from qtop_tui.console.screens.front import FrontScreen
from qtop_tui.console.screens.main import MainScreen
from qtop_tui.console.views import TABS

if TYPE_CHECKING:
    from qtop_tui.console.screens.fleet import FleetScreen


class SwitchingApp(TerminalApp, inherit_bindings=False):
    def __init__(self, pollers: Sequence[Poller], *, ansi_color: bool | None) -> None:
        super().__init__(ansi_color=ansi_color)
        self.pollers = list(pollers)  # The screens share this list.
        self._polling: dict[Poller, Worker[None]] = {}
        self._screens: dict[Poller, MainScreen] = {}
        self._fleet_screen: FleetScreen | None = None
        # The screen under any dialog.
        self.front: FrontScreen = self._fleet() if pollers[1:] else self._screen_of(pollers[0])
        self._first_monitor = pollers[0].monitor
        self._is_read_only = all(each.monitor.target.read_only for each in pollers)
        self._settings = self._first_monitor.settings

    @property
    def main(self) -> MainScreen:
        """While a target is shown."""
        assert isinstance(self.front, MainScreen)
        return self.front

    @property
    def monitors(self) -> set[Monitor]:
        return {self._first_monitor, *(poller.monitor for poller in self.pollers)}

    async def enter(self, poller: Poller) -> None:
        await self._bring_forward(self._screen_of(poller))

    async def action_fleet(self) -> None:
        if self.pollers[1:]:
            await self._bring_forward(self._fleet())
        else:
            self.front.post_message(
                Notice("A fleet is several targets: qtop @a @b, or qtop --all.", "warning")
            )

    async def action_contexts(self) -> None:
        from qtop_tui.console.screens.chooser import Choice, Chooser

        if not self._settings.contexts:
            hint = "No contexts yet. Add [contexts.NAME] with a target to the settings."
            self.front.post_message(Notice(hint, "warning"))
            return
        first = self._first_monitor.target
        choices = (
            [] if first.context or self.pollers[1:] else [Choice("", first.label, "opened at the start")]
        )
        for name, context in self._settings.contexts.items():
            choices.append(Choice(f"@{name}", f"@{name}", "read-only" if context.read_only else ""))
        await self.push_screen(Chooser("Switch context", choices), self._switch_context)

    async def _begin(self) -> None:
        await self.push_screen(self.front)
        for poller in self.pollers:
            self._start(poller)

    async def _keep_looking(self, place: Monitor) -> None:
        """A system that appears in the place joins the fleet."""
        search = SystemSearch(place)
        for rest_s in search.rests_s():
            await asyncio.sleep(rest_s)
            own = [each for each in self.pollers if each.monitor.target.origin is place.target]
            if not own:
                return
            if all(each.paused for each in own):
                continue
            added = await background.run(partial(search.look, [each.monitor for each in own]))
            for monitor in added if isinstance(added, list) else ():
                self.pollers.append(poller := Poller(monitor, own[0].asked_ms))
                self._start(poller)
                self.front.post_message(
                    Notice(f"{monitor.target.name} has joined the fleet: press 0.", "warning")
                )

    def _set_unfocused(self, unfocused: bool) -> None:
        for poller in self.pollers:
            poller.set_unfocused(unfocused)
        self.front.redraw_bars()

    def _start(self, poller: Poller) -> None:
        self._polling[poller] = self.run_worker(self._keep_polling(poller))
        if not (place := poller.monitor).target.found_in and may_gain_systems(place):
            self.run_worker(self._keep_looking(place), group=f"look {id(place)}", exclusive=True)

    async def _keep_polling(self, poller: Poller) -> None:
        found = await poller.run(partial(self._show_poll, poller))
        within = await background.run(partial(monitors_within, poller.monitor, found.addresses))
        if isinstance(within, QtopError):
            self.front.post_message(Notice(str(within), "critical"))
        else:
            self.call_next(self._replace, poller, [Poller(each, poller.asked_ms) for each in within])

    def _show_poll(self, poller: Poller) -> None:
        if self.front in (self._fleet_screen, self._screens.get(poller)):
            self.front.show_poll()

    async def _replace(self, old: Poller, new: list[Poller], tab: str = TABS[0]) -> None:
        place = self.pollers.index(old)
        self.pollers[place : place + 1] = new
        self._polling.pop(old).cancel()
        for poller in new:
            poller.unfocused = old.unfocused
            self._start(poller)
        if (left := self._screens.pop(old, None)) is self.front:
            await self._bring_forward(self._fleet() if self.pollers[1:] else self._screen_of(new[0], tab))
        if left:
            self.uninstall_screen(left)
            await left.remove()
        if old.monitor is not self._first_monitor:
            background.start(old.monitor.close)

    def _screen_of(self, poller: Poller, tab: str = TABS[0]) -> MainScreen:
        if poller not in self._screens:
            screen = self._screens[poller] = MainScreen(poller, self.pollers, tab)
            self.install_screen(screen, f"target {id(screen)}")  # So that it keeps its place when it is left.
        return self._screens[poller]

    def _fleet(self) -> "FleetScreen":
        from qtop_tui.console.screens.fleet import FleetScreen

        if self._fleet_screen is None:
            self._fleet_screen = FleetScreen(self.pollers)
            self.install_screen(self._fleet_screen, "fleet")
        return self._fleet_screen

    async def _bring_forward(self, screen: FrontScreen) -> None:
        while self.screen is not self.front:
            await self.pop_screen()
        if screen is not self.front:
            self.front = screen
            await self.switch_screen(screen)
            screen.show_poll()

    def _switch_context(self, name: str | None) -> None:
        if name is not None:
            self.run_worker(self._open_context(name), group="context", exclusive=True)

    async def _open_context(self, name: str) -> None:
        """In a fleet it joins the others. Otherwise it takes the place of the one target."""
        first, current = self._first_monitor, self.pollers[0]

        def open_monitor() -> Monitor:
            settings, read_only = self._settings, self._is_read_only
            target = resolve_target(name, settings, read_only=read_only, takes_environment_token=False)
            return Monitor(target, settings, records=True)

        context = name.removeprefix("@") or None
        poller = next((each for each in self.pollers if each.monitor.target.context == context), None)
        if poller is None:
            monitor = first if context == first.target.context else await background.run(open_monitor)
            if isinstance(monitor, QtopError):
                self.front.post_message(Notice(str(monitor), "critical"))
                return
            poller = Poller(monitor, current.asked_ms)
            if not self.pollers[1:]:
                await self._replace(current, [poller], self.main.tab)
                return
            self.pollers.append(poller)
            self._start(poller)
        await self.enter(poller)
