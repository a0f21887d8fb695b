from contextlib import asynccontextmanager

import pytest

from qtop.monitor import Monitor
from qtop.times import epoch_s
from qtop_tui.console.poller import Poller
from tests.console.driving import User, console_app
from tests.console.scripted import NOW, ScriptedSource


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def colors_allowed(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def stopped_clock(monkeypatch):
    """At the scripted source's time. Whether a time shows its date depends on it."""
    monkeypatch.setattr("time.time", lambda: epoch_s(NOW))
    monkeypatch.setattr(Poller, "age_s", property(lambda poller: 0 if poller.latest else None))


@pytest.fixture
def source(monkeypatch):
    """Unless a test gives an interval, no timed poll comes between its steps, however slow they are."""
    rest_s = Monitor.rest_s
    monkeypatch.setattr(
        Monitor, "rest_s", lambda self, took_s, asked_ms: rest_s(self, took_s, asked_ms) if asked_ms else 3600
    )
    scripted = ScriptedSource()
    yield scripted
    scripted.answering.set()


@pytest.fixture
def console(source):
    """Opens the console on `source`, and waits for `ready` to show."""

    @asynccontextmanager
    async def opened(size=(80, 24), ready="Live", **options):
        async with console_app(source, **options).run_test(size=size) as pilot:
            user = User(pilot)
            await user.sees(ready)
            yield user

    return opened
