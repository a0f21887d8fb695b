"""Polls one monitor, one poll at a time, and says whether the latest result is live."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from qtop.errors import QtopError, SeveralSystems
from qtop.model import Ability
from qtop.monitor import Monitor
from qtop.text import duration
from qtop.times import epoch_s
from qtop_tui.console.poll_result import PendingPoll, PollResult, start_poll
from qtop_tui.target_rows import TargetRow

PollerState = Literal["Connecting", "Live", "Paused", "Offline", "No store"]

# A poll that has taken this long counts as an outage, until it ends.
OFFLINE_AFTER_S = 5.0


class Poller:
    def __init__(
        self, monitor: Monitor, asked_ms: int | None = None, first: PendingPoll | None = None
    ) -> None:
        self.monitor = monitor
        self.asked_ms = asked_ms
        self.latest: PollResult | None = None
        self.paused_by_user = False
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
        return self.paused_by_user or (self.unfocused and self.monitor.settings.console.pause_when_unfocused)

    @property
    def age_s(self) -> float | None:
        return None if self.latest is None else time.monotonic() - self.latest.taken_at

    @property
    def source_time(self) -> float:
        """Seconds since 1970 on the source's clock, which may differ from this host's."""
        return epoch_s(self.latest.snapshot.timestamp) + (self.age_s or 0) if self.latest else time.time()

    @property
    def elapsed_s(self) -> float:
        """What to add to the ages in the latest poll. Unless polling is live, they stand still."""
        return self.age_s or 0 if self.state == "Live" else 0

    @property
    def error(self) -> str | None:
        if self._error:
            return str(self._error)
        if self._polling_since and (waited := time.monotonic() - self._polling_since) > OFFLINE_AFTER_S:
            return f"No reply from {self.monitor.target.label} for {duration(waited)}."
        return None

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.latest.abilities if self.latest else frozenset()

    @property
    def lacks_store(self) -> bool:
        return self.latest is not None and not self.latest.snapshot.store_exists

    @property
    def state(self) -> PollerState:
        if self.error:
            return "Offline"
        if self.paused:
            return "Paused"
        if self.lacks_store:
            return "No store"
        age_s = self.age_s
        return (
            "Live"
            if age_s is not None and age_s < self.interval_ms / 1000 + OFFLINE_AFTER_S
            else "Connecting"
        )

    def refusal(self, action: str) -> str | None:
        if self.latest is None:
            return f"Not connected to {self.monitor.target.label} yet."
        return self.latest.refusals.get(action)

    @property
    def row(self) -> TargetRow:
        snapshot = self.latest.snapshot if self.latest else None
        return TargetRow.of(self.monitor.target, QtopError(error) if (error := self.error) else snapshot)

    def set_unfocused(self, unfocused: bool) -> None:
        was_paused, self.unfocused = self.paused, unfocused
        if was_paused and not self.paused:
            self.refresh()

    def toggle_pause(self) -> None:
        self.paused_by_user = not self.paused_by_user
        if not self.paused:
            self.refresh()

    def refresh(self) -> None:
        """Poll now, even while paused; or, if a poll is under way, right after it."""
        self._wanted.set()

    async def run(self, on_poll: Callable[[], object]) -> SeveralSystems:
        """It ends only if the target turns out to hold several systems."""
        while True:
            took_s = await self._poll()
            if isinstance(self._error, SeveralSystems):
                return self._error
            on_poll()
            await self._wait(self.monitor.rest_s(took_s, self.asked_ms))

    async def _poll(self) -> float:
        self._wanted.clear()
        began = self._polling_since = time.monotonic()
        pending, self._first = self._first or start_poll(self.monitor), None
        result = pending.result() if pending.done() else await asyncio.wrap_future(pending)
        self._polling_since = None
        if isinstance(result, QtopError):
            self._error = result
        else:
            self.latest, self._error = result, None
        return time.monotonic() - began

    async def _wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wanted.wait()
        if self.paused:
            await self._wanted.wait()
