"""Textual's terminal driver, hardened for real terminals. All use of Textual's private API is here."""

import asyncio
import codecs
import os
import select
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any, TextIO, cast

from textual._styles_cache import StylesCache
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.screen import Screen

from qtop.masking import mask_text
from qtop.text import clean_lines
from qtop_tui.console.charset import spelling_for

_ESCAPE_TICK_S = 0.1


class TerminalApp(App[None], inherit_bindings=False):
    def __init__(self, *, ansi_color: bool | None) -> None:
        super().__init__(TerminalDriver, ansi_color=ansi_color)

    def use_mouse(self, wanted: bool) -> None:
        if isinstance(self._driver, TerminalDriver):
            self._driver.use_mouse(wanted)

    def action_suspend_group(self) -> None:
        """Ctrl-Z. It stops the whole process group, or a parent such as make would keep the terminal."""
        if isinstance(self._driver, TerminalDriver):
            self._driver.suspend_application_mode()
            os.kill(0, signal.SIGTSTP)

    @property
    def _background_screens(self) -> list[Screen[Any]]:
        # Textual takes the screen under an opaque one for visible, and repaints the top one at each poll.
        is_covered = bool(self.screen_stack) and not self.screen.is_modal
        return [] if is_covered else super()._background_screens

    def _print_error_renderables(self) -> None:
        # Textual's crash report shows local variables, tokens among them, and it has no public switch.
        if self._exception is None:
            super()._print_error_renderables()
            return
        error = getattr(self._exception, "error", self._exception)
        report = clean_lines(mask_text("".join(traceback.format_exception(error))))
        print(f"{report}\nqtop stopped because of a bug in the console.", file=sys.stderr)


class TerminalDriver(LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._file = cast(Any, _Output(sys.__stdout__ or sys.stdout))
        self._suspended = False
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)

    def use_mouse(self, wanted: bool) -> None:
        self._disable_mouse_support()
        self._mouse = wanted
        self._enable_mouse_support()

    def suspend_application_mode(self) -> None:
        if not self._suspended:
            self._suspended = True
            super().suspend_application_mode()

    def resume_application_mode(self) -> None:
        # SIGCONT also follows a plain SIGSTOP, or a hang-up. Starting twice would lose the terminal's modes.
        if self._suspended:
            super().resume_application_mode()
            self._suspended = False

    def run_input_thread(self) -> None:
        """Unlike Textual's, this skips bytes that are not UTF-8, and quits when the terminal has gone."""
        parser = XTermParser()
        decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        while not self.exit_event.is_set():
            if select.select([self.fileno], [], [], _ESCAPE_TICK_S)[0]:
                data = b""
                with suppress(OSError):
                    data = os.read(self.fileno, 4096)
                if not data:
                    self._loop.call_soon_threadsafe(self._app.exit)
                    return
                if text := decode(data):
                    for event in parser.feed(text):
                        self.process_message(event)
            for event in parser.tick():
                self.process_message(event)


class _Output:
    """Writes ASCII where the locale asks for it. It never fails: a dead writer would block the app."""

    def __init__(self, terminal: TextIO) -> None:
        self._descriptor = terminal.fileno()
        self._spell = spelling_for(terminal)
        self._unsent: list[str] = []

    def write(self, text: str) -> None:
        self._unsent.append(text)

    def flush(self) -> None:
        text, self._unsent = "".join(self._unsent), []
        data = self._spell(text).encode(errors="replace")
        with suppress(OSError):
            while data:
                data = data[os.write(self._descriptor, data) :]


def release_closed_widgets() -> None:
    """Textual caches this method by instance, which keeps all that a thousand closed widgets have drawn."""
    StylesCache.get_inner_outer.cache_clear()
