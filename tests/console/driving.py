"""Drives the console without a terminal, as a user would: press keys, then read the screen."""

import asyncio
import time

from textual.events import Key
from textual.keys import _character_to_key

from qtop.config import load_settings
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.console.app import ConsoleApp
from qtop_tui.console.poller import Poller
from qtop_tui.console.themes import Themes


def console_app(source, *, target="jobs.db", read_only=False, theme=None, interval_ms=None):
    settings = load_settings()
    monitor = Monitor(resolve_target(target, settings, read_only=read_only), settings, source)
    return ConsoleApp([Poller(monitor, interval_ms)], Themes(), theme)


class User:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.strips)

    def line(self, text):
        return next(line for line in self.text.splitlines() if text in line)

    def color_of(self, text):
        segment = next(segment for strip in self.strips for segment in strip if text in segment.text)
        return segment.style.color.get_truecolor().hex

    async def press(self, *keys):
        """Pilot's own `press` waits for the whole process to idle after each key, which is slow."""
        for key in keys:
            name = _character_to_key(key) if len(key) == 1 else key
            self.app.post_message(Key(name, key if len(key) == 1 else None))
        await self.pilot.pause(0)

    async def refresh(self):
        poller = self.app.main.poller
        before = poller.latest
        await self.press("r")
        await self.until(lambda: poller.latest is not before)

    async def click(self, text):
        y, line = next((y, line) for y, line in enumerate(self.text.splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text), y))

    async def until(self, check):
        deadline = time.monotonic() + 20
        while not check():
            assert time.monotonic() < deadline, f"gave up waiting. The screen:\n{self.text}"
            await asyncio.sleep(0.01)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def stops_seeing(self, text):
        await self.until(lambda: text not in self.text)
