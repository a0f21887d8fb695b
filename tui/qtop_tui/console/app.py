"""The application: the theme and the settings."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from msgspec.structs import replace
from textual.actions import SkipAction
from textual.app import SystemCommand
from textual.binding import BindingType
from textual.command import CommandPalette
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES

from qtop.config import save_preference
from qtop.errors import QtopError
from qtop_tui.console.driver import release_closed_widgets
from qtop_tui.console.keys import bind
from qtop_tui.console.messages import Notice
from qtop_tui.console.painter import Painter
from qtop_tui.console.poller import Poller
from qtop_tui.console.switching import SwitchingApp
from qtop_tui.console.themes import DEFAULT_THEME, Themes


class ConsoleApp(SwitchingApp, inherit_bindings=False):
    TITLE = "qtop"
    CSS_PATH = "console.tcss"
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("ctrl+c", "quit"),
        bind("ctrl+z", "suspend_group"),
        bind("pageup,pagedown", "page_palette"),
    ]

    def __init__(
        self,
        pollers: Sequence[Poller],
        themes: Themes,
        theme: str | None = None,
        *,
        has_256_colors: bool = False,
    ) -> None:
        super().__init__(pollers, ansi_color=True if "NO_COLOR" in os.environ else None)
        self.animation_level = "none"
        self._themes, self._has_256_colors = themes, has_256_colors
        theme = theme or self._settings.console.theme
        self._theme_errors = list(
            dict.fromkeys(filter(None, [themes.error_for(theme), *themes.errors.values()]))
        )
        self._use_theme(theme if theme in themes.by_name else DEFAULT_THEME)
        for name in BUILTIN_THEMES.keys() - {self.theme}:
            self.unregister_theme(name)
        self.stylesheet.set_variables(self.get_css_variables())

    def on_load(self) -> None:
        # After mounting, when Textual would throw away what is drawn, but ahead of any key typed early.
        self.call_later(self._show_main)

    def on_mount(self) -> None:
        # A key pressed while blurred sets app_focus with no AppFocus event, so watch the value.
        self.watch(self, "app_focus", lambda focused: self._set_unfocused(not focused), init=False)
        self.app_resume_signal.subscribe(self, lambda _: self._repaint_after_stop())
        self.screen_change_signal.subscribe(self, lambda _: release_closed_widgets(), immediate=True)

    async def _show_main(self) -> None:
        await self._begin()
        if self._theme_errors:
            self.front.post_message(Notice(" ".join(self._theme_errors), "warning"))

    def refresh_css(self, animate: bool = True) -> None:
        # Choosing the first theme asks for this before there is a screen, which would parse all styles twice.
        if self.screen_stack:
            super().refresh_css(animate)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield from self.front.commands()
        for name in self._themes.by_name:
            yield SystemCommand(f"Theme: {name}", "", partial(self.change_setting, "theme", name))

    def action_command_palette(self) -> None:
        if self.screen is self.front:
            super().action_command_palette()

    def action_page_palette(self) -> None:
        """Textual's palette crashes if it is paged while it lists nothing, so ignore those keys there."""
        if not isinstance(self.screen, CommandPalette):
            raise SkipAction

    async def action_settings(self) -> None:
        from qtop_tui.console.screens.settings import SettingsDialog

        current = replace(self._settings.console, interval_ms=self.pollers[0].interval_ms, theme=self.theme)
        await self.push_screen(SettingsDialog(current, list(self._themes.by_name), self.change_setting))

    def change_setting(self, name: str, value: Any) -> str | None:
        """Apply one [console] setting and save it. Returns the reason, if it could not be saved."""
        setattr(self._settings.console, name, value)
        if name == "theme":
            self._use_theme(value)
        elif name == "mouse":
            self.use_mouse(value)
        elif name == "interval_ms":
            for poller in self.pollers:
                poller.asked_ms = None
                poller.refresh()
        self.front.redraw()
        try:
            save_preference(f"console.{name}", value)
        except QtopError as error:
            self.front.post_message(Notice(str(error), "critical"))
            return str(error)
        return None

    def _use_theme(self, theme: str) -> None:
        self.painter = Painter(self._themes.by_name[theme], has_256_colors=self._has_256_colors)
        self.register_theme(self.painter.textual_theme(theme))
        self.theme = theme

    def _repaint_after_stop(self) -> None:
        self.screen.refresh(layout=True)
        for poller in self.pollers:
            poller.refresh()
