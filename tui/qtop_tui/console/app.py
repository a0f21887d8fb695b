"""The application: what outlives a context. That is the terminal, the theme and the settings."""

import os
import sys
import traceback
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

from msgspec.structs import replace
from textual.actions import SkipAction
from textual.app import App, SystemCommand
from textual.binding import BindingType
from textual.command import CommandPalette
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES

from qtop.config import save_preference
from qtop.errors import QtopError
from qtop.masking import mask_text
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop.text import clean_lines
from qtop_tui.console import background
from qtop_tui.console.feed import Feed
from qtop_tui.console.keys import bind
from qtop_tui.console.messages import Notice
from qtop_tui.console.palette import Palette
from qtop_tui.console.screens.main import MainScreen
from qtop_tui.console.terminal import TerminalDriver
from qtop_tui.console.themes import DEFAULT_THEME, Themes


class ConsoleApp(App[None], inherit_bindings=False):
    TITLE = "qtop"
    CSS_PATH = "console.tcss"
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("ctrl+c", "quit"),
        bind("ctrl+z", "stop_job"),
        bind("pageup,pagedown", "page_palette"),
    ]

    def __init__(self, feed: Feed, themes: Themes, theme: str | None = None) -> None:
        super().__init__(TerminalDriver, ansi_color=True if "NO_COLOR" in os.environ else None)
        self.animation_level = "none"
        self.main = MainScreen(feed)
        self._home = feed.monitor
        self._settings = feed.monitor.settings
        self._themes = themes
        theme = theme or self._settings.console.theme
        self._theme_faults = list(
            dict.fromkeys(filter(None, [themes.why_not(theme), *themes.faults.values()]))
        )
        self._wear(theme if theme in themes.by_name else DEFAULT_THEME)
        for name in BUILTIN_THEMES.keys() - {self.theme}:
            self.unregister_theme(name)
        self.stylesheet.set_variables(self.get_css_variables())

    async def on_mount(self) -> None:
        # A key pressed while blurred sets app_focus with no AppFocus event, so watch the value.
        self.watch(self, "app_focus", lambda focused: self.main.set_unfocused(not focused), init=False)
        self.app_resume_signal.subscribe(self, lambda _: self._repaint_after_stop())
        await self.push_screen(self.main)
        if self._theme_faults:
            self.main.post_message(Notice(" ".join(self._theme_faults), "warning"))

    def on_unmount(self) -> None:
        self._release(self.main.feed.monitor)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield from self.main.commands()
        for name in self._themes.by_name:
            yield SystemCommand(f"Theme: {name}", "", partial(self.change_setting, "theme", name))

    def action_command_palette(self) -> None:
        if self.screen is self.main:
            super().action_command_palette()

    def action_page_palette(self) -> None:
        """Textual's palette crashes if it is paged while it lists nothing, so there the keys are idle."""
        if not isinstance(self.screen, CommandPalette):
            raise SkipAction

    def action_stop_job(self) -> None:
        if isinstance(self._driver, TerminalDriver):
            self._driver.stop_job()

    async def action_settings(self) -> None:
        from qtop_tui.console.screens.settings import SettingsDialog

        current = replace(self._settings.console, interval_ms=self.main.feed.interval_ms, theme=self.theme)
        await self.push_screen(SettingsDialog(current, list(self._themes.by_name), self.change_setting))

    async def action_contexts(self) -> None:
        from qtop_tui.console.screens.chooser import Choice, Chooser

        if not self._settings.contexts:
            hint = "No contexts yet. Add [contexts.NAME] with a target to the settings."
            self.main.post_message(Notice(hint, "warning"))
            return
        choices = [Choice("", self._home.target.label, "opened at the start")]
        for name, context in self._settings.contexts.items():
            choices.append(Choice(f"@{name}", f"@{name}", "read-only" if context.read_only else ""))
        await self.push_screen(Chooser("Switch context", choices), self._switch_context)

    def change_setting(self, name: str, value: Any) -> str | None:
        """Apply one [console] setting and save it. Returns the reason, if it could not be saved."""
        setattr(self._settings.console, name, value)
        if name == "theme":
            self._wear(value)
        elif name == "mouse" and isinstance(self._driver, TerminalDriver):
            self._driver.use_mouse(value)
        elif name == "interval_ms":
            self.main.feed.asked_ms = None
            self.main.feed.refresh()
        self.main.redraw()
        try:
            save_preference(f"console.{name}", value)
        except QtopError as error:
            self.main.post_message(Notice(str(error), "critical"))
            return str(error)
        return None

    def _wear(self, theme: str) -> None:
        self.palette = Palette(self._themes.by_name[theme])
        self.register_theme(self.palette.textual_theme(theme))
        self.theme = theme

    def _repaint_after_stop(self) -> None:
        self.screen.refresh(layout=True)
        self.main.feed.refresh()

    def _switch_context(self, name: str | None) -> None:
        if name is not None:
            self.run_worker(self._open_context(name), group="context", exclusive=True)

    async def _open_context(self, name: str) -> None:
        def open_monitor() -> Monitor:
            target = resolve_target(name, self._settings, read_only=self._home.target.read_only)
            return Monitor(target, self._settings)

        monitor = await background.off_thread(open_monitor) if name else self._home
        if isinstance(monitor, QtopError):
            self.main.post_message(Notice(str(monitor), "critical"))
            return
        left = self.main
        left.pop_until_active()
        self.main = MainScreen(Feed(monitor, left.feed.asked_ms), left.tab)
        await self.switch_screen(self.main)
        self._release(left.feed.monitor)

    def _release(self, monitor: Monitor) -> None:
        if monitor is not self._home:
            background.start(monitor.close)

    def _print_error_renderables(self) -> None:
        # Textual's crash report shows local variables, tokens among them, and it has no public switch.
        if self._exception is None:
            super()._print_error_renderables()
            return
        error = getattr(self._exception, "error", self._exception)
        report = clean_lines(mask_text("".join(traceback.format_exception(error))))
        print(f"{report}\nqtop stopped because of a bug in the console.", file=sys.stderr)
