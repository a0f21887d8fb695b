"""The Fleet screen, and acknowledging an alert."""

from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace
from textual.events import AppBlur, AppFocus

from qtop import discovery, fleet
from qtop.config import load_settings
from qtop.errors import SeveralSystems, Unavailable
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.console.app import ConsoleApp
from qtop_tui.console.poller import Poller
from qtop_tui.console.themes import Themes
from tests.console.driving import User
from tests.console.scripted import ScriptedSource, worker
from tests.support import celery_app
from tests.support.redis_server import RedisServer
from tests.support.sidekiq import payload, push

pytestmark = pytest.mark.anyio


def calm():
    source = ScriptedSource()
    source.workers, source.stored = [worker("calm-1")], []
    return source


@asynccontextmanager
async def opened(read_only=(), **sources):
    settings, pollers = load_settings(), []
    for name, source in sources.items():
        target = replace(resolve_target(f"{name}.db", settings, read_only=name in read_only), context=name)
        pollers.append(Poller(Monitor(target, settings, source)))
    async with ConsoleApp(pollers, Themes()).run_test(size=(80, 24)) as pilot:
        yield User(pilot)


async def test_rows_are_worst_first_and_a_target_that_hangs_or_fails_holds_up_no_other(source):
    hanging, down = calm(), calm()
    hanging.answering.clear()
    down.fault = Unavailable("Cannot reach db2.")
    async with opened(web1=calm(), slow=hanging, shop=source, db2=down) as user:
        await user.sees("1 offline", "1 critical", "1 waiting", "1 ok", "@db2: Cannot reach db2.")
        names = [line[1:].split()[0] for line in user.text.splitlines()[4:12:2]]
        assert names == ["@db2", "@shop", "@slow", "@web1"]
        assert user.line("@shop").split()[1:4] == ["critical", "3", "12"]
        down.fault = None
        hanging.answering.set()
        await user.press("r")
        await user.sees("3 ok", "@shop: reports: no workers")
        await user.press("!")
        await user.sees("@shop", "Verdict")


async def test_going_in_and_out_keeps_each_targets_place_and_polling(source):
    other = calm()
    async with opened(web1=other, shop=source) as user:
        await user.sees("1 critical", "1 ok")
        await user.press("3")
        await user.sees("@shop", "16 jobs")
        await user.press("j", "j", "0", "j", "enter")
        await user.sees("@web1", "calm-1", "✖1")
        source.stored.pop()
        user.app.pollers[1].refresh()
        await user.press("0", "/", *"shop", "enter")
        await user.sees("1 of 2 targets", " 11 ")
        await user.press("enter")
        await user.sees("15 jobs")
        assert user.app.main.view.table.cursor == 2 and other.polls == 1


async def test_read_only_is_each_targets_own_and_a_confirmation_names_its_target(source):
    other = calm()
    async with opened(read_only=["shop"], shop=source, web1=other) as user:
        await user.sees("1 critical", "1 ok")
        await user.press("enter", "u")
        await user.sees("read-only", "Cannot unregister")
        await user.press("0", "j", "enter", "u")
        await user.sees("Unregister worker calm-1?", "On @web1")
        await user.press("y")
        await user.sees("Unregistered")
        assert (source.performed, len(other.performed)) == ([], 1)


async def test_losing_the_focus_or_p_pauses_every_target(source):
    async with opened(shop=source, web1=calm()) as user:
        await user.sees("1 critical", "1 ok")
        user.app.post_message(AppBlur())
        await user.sees("○ Paused  ")
        assert all(each.paused for each in user.app.pollers)
        user.app.post_message(AppFocus())
        await user.until(lambda: source.polls == 2)
        await user.press("p")
        await user.sees("resume polling")
        assert all(each.paused for each in user.app.pollers)


async def test_a_place_with_several_systems_opens_as_a_fleet(source, monkeypatch, home):
    (home / "config.toml").write_text(
        '[contexts.cache]\ntarget = "cache.db"\n[contexts.more]\ntarget = "more.db"'
    )
    source.fault = SeveralSystems("Several.", ["celery+redis://cache", "sidekiq+redis://cache"])
    monkeypatch.setattr(
        discovery, "Monitor", lambda target, settings, records: Monitor(target, settings, calm())
    )
    async with opened(cache=source) as user:
        await user.sees("2 targets", "@cache celery", "@cache sidekiq", "No target has an alert")
        await user.press("@", *"cache", "enter")
        await user.sees("calm-1")
        await user.press("@", *"more", "enter")
        await user.sees("There is no store")
        await user.press("0")
        await user.sees("3 targets")


async def test_an_acknowledged_alert_leaves_the_headline_and_stays_listed(console, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ana")
    async with console(ready="reports: no workers") as user:
        await user.press("5")
        await user.sees("a acknowledge")
        await user.press("a")
        await user.sees("Acknowledge no workers on jobs.db", "For 4 hours")
        await user.press("enter")
        await user.sees("Acknowledged for 4h", "✔ ana@")
        assert "3 dead jobs" in user.text.splitlines()[1] and "no workers" in user.line("✔ ana@")


async def test_a_system_that_appears_in_the_place_joins_the_fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "LOOK_AGAIN_S", 0.05)
    with RedisServer(tmp_path) as server:
        push(server.client, "mail", payload())
        [place] = fleet.open_monitors([server.url], load_settings(), records=False)
        async with ConsoleApp([Poller(place)], Themes()).run_test(size=(80, 24)) as pilot:
            user = User(pilot)
            await user.sees("mail: no workers")
            celery_app.push_items(server.client, "reports", 2)
            await user.sees("has joined the fleet")
            await user.press("0")
            await user.sees("2 targets", "reports")
        for monitor in user.app.monitors:
            monitor.close()
