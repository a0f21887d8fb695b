import pytest
from textual.events import AppBlur

from qtop.errors import Unavailable
from qtop_tui.console import poller

pytestmark = pytest.mark.anyio


async def test_keys_work_while_the_first_poll_hangs(console, source):
    source.answering.clear()
    async with console(ready="Loading workers…") as user:
        await user.press("r", "r", "u")
        await user.sees("Not connected to jobs.db yet.")
        await user.press("3")
        await user.sees("Loading jobs…")
        assert source.polls == 1
        source.answering.set()
        await user.sees("Live", "16 jobs")


async def test_offline_keeps_the_data_dimmed_and_recovers_unaided(console, source):
    async with console(interval_ms=500) as user:
        await user.sees("mail, bulk")
        bright = user.color_of("mail, bulk")
        source.fault = Unavailable("The server [/said] no.")
        await user.sees("✖ Offline", "The server [/said] no.", "r Retry", "Last known")
        assert user.color_of("mail, bulk") != bright
        source.fault = None
        await user.sees("Live")
        assert "Retry" not in user.text
        assert user.color_of("mail, bulk") == bright


async def test_the_retry_button_polls(console, source):
    source.fault = Unavailable("Refused.")
    async with console(ready="No data yet") as user:
        await user.sees("r Retry")
        source.fault = None
        await user.click("r Retry")
        await user.sees("Live", "mailer-1")


async def test_a_poll_that_hangs_is_not_live(console, source, monkeypatch):
    async with console() as user:
        monkeypatch.setattr(poller, "OFFLINE_AFTER_S", 0.1)
        source.answering.clear()
        await user.press("r")
        await user.sees("✖ Offline", "No reply from jobs.db")


async def test_a_bug_in_a_source_is_an_outage_without_secrets(console, source):
    source.fault = ValueError("bad url redis://me:hunter2@host")
    async with console(ready="Unexpected ValueError") as user:
        assert "hunter2" not in user.text


async def test_pause_stops_polling_and_resuming_polls_at_once(console, source):
    async with console(interval_ms=500) as user:
        await user.press("p")
        await user.sees("Paused 1s")
        polls = source.polls
        await user.sees("Paused 2s")
        assert source.polls == polls
        await user.press("p")
        await user.sees("Live 0s")


async def test_a_key_while_unfocused_resumes_polling_and_still_acts(console, source):
    async with console() as user:
        user.app.post_message(AppBlur())
        await user.sees("Paused")
        await user.press("j")
        await user.sees("Live", "▌mailer-1")
        await user.until(lambda: source.polls == 2)


async def test_the_first_poll_is_shown_even_if_the_start_is_unfocused(console, source):
    source.answering.clear()
    async with console(ready="Loading") as user:
        user.app.post_message(AppBlur())
        await user.sees("Paused")
        source.answering.set()
        await user.sees("Paused", "mailer-1")
