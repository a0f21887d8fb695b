"""Polls one monitor, one poll at a time, and knows how far its latest reading can be trusted."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from qtop.errors import QtopError
from qtop.monitor import Monitor
from qtop.text import duration
from qtop_tui.console.background import finish
from qtop_tui.console.reading import PendingReading, Reading, start_reading

FeedState = Literal["Connecting", "Live", "Paused", "Offline"]

# A poll that has taken this long counts as an outage, until it ends.
PATIENCE_S = 5.0


class Feed:
    def __init__(
        self, monitor: Monitor, asked_ms: int | None = None, first: PendingReading | None = None
    ) -> None:
        self.monitor = monitor
        self.asked_ms = asked_ms
        self.reading: Reading | None = None
        self.held = False
        self.unfocused = False
        self._error: QtopError | None = None
        self._first = first
        self._polling_since: float | None = None
        self._wanted = asyncio.Event()

    @property
    def interval_ms(self) -> int:
        return self.monitor.interval_ms(self.asked_ms)

    @property
    def paused(self) -> bool:
        return self.held or (self.unfocused and self.monitor.settings.console.pause_when_unfocused)

    @property
    def age_s(self) -> float | None:
        return None if self.reading is None else time.monotonic() - self.reading.taken_at

    @property
    def drift_s(self) -> float:
        """What to add to the reading's ages. They stand still when nothing would correct them."""
        return self.age_s or 0 if self.state == "Live" else 0

    @property
    def fault(self) -> str | None:
        if self._error:
            return str(self._error)
        if self._polling_since and (waited := time.monotonic() - self._polling_since) > PATIENCE_S:
            return f"No reply from {self.monitor.target.label} for {duration(waited)}."
        return None

    @property
    def state(self) -> FeedState:
        if self.fault:
            return "Offline"
        if self.paused:
            return "Paused"
        age_s = self.age_s
        return "Live" if age_s is not None and age_s < self.interval_ms / 1000 + PATIENCE_S else "Connecting"

    def refusal(self, action: str) -> str | None:
        if self.reading is None:
            return f"Not connected to {self.monitor.target.label} yet."
        return self.reading.refusals.get(action)

    def refresh(self) -> None:
        """Poll now, even while paused; or, if a poll is under way, right after it."""
        self._wanted.set()

    async def run(self, on_poll: Callable[[], object]) -> None:
        while True:
            took_s = await self._poll()
            on_poll()
            interval_s = self.interval_ms / 1000
            # A slow source gets as long to rest as it took, up to the interval.
            await self._wait(max(interval_s - took_s, min(took_s, interval_s)))

    async def _poll(self) -> float:
        self._wanted.clear()
        began = self._polling_since = time.monotonic()
        pending, self._first = self._first or start_reading(self.monitor), None
        result = await finish(pending)
        self._polling_since = None
        if isinstance(result, QtopError):
            self._error = result
        else:
            self.reading, self._error = result, None
        return time.monotonic() - began

    async def _wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wanted.wait()
        if self.paused:
            await self._wanted.wait()
