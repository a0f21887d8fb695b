"""The Settings screen, themes, contexts and the command palette."""

import pytest

from qtop import monitor
from qtop.config import config_folder, load_settings
from qtop_tui.console.themes import Themes
from tests.console.scripted import ScriptedSource, worker

pytestmark = pytest.mark.anyio


def write_theme(name, text):
    folder = config_folder() / "themes"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.toml").write_text(text)


async def test_settings_apply_at_once_and_are_remembered(console):
    async with console(interval_ms=9000) as user:
        await user.press(",", "2", "0", "enter", "j", "right", "j", " ", "j", " ", "j", " ", "escape")
        await user.sees("Total 4")
        assert "app1:4242" not in user.text
        assert user.app.main.poller.interval_ms == 500
    saved = load_settings().console
    assert (saved.interval_ms, saved.theme) == (500, "high-contrast")
    assert (saved.pause_when_unfocused, saved.compact, saved.mouse) == (False, True, True)


async def test_a_setting_that_cannot_be_saved_still_applies_and_says_so(console):
    config_folder().parent.mkdir()
    config_folder().touch()
    async with console() as user:
        await user.press(",", "j", "right")
        await user.sees("Cannot save", "‹ high-contrast ›")


async def test_a_users_theme_needs_only_the_colors_it_changes(console):
    write_theme("mine", '[colors]\nok = "#123456"')
    async with console(theme="mine") as user:
        assert user.color_of("Live") == "#123456"


async def test_a_broken_theme_is_reported_and_not_fatal(console, home):
    write_theme("mine", '[colors]\nok = "greenish"')
    (home / "config.toml").write_text('[console]\ntheme = "mine"')
    async with console(size=(250, 24)) as user:
        await user.sees("mine.toml: colors.ok must be like", "mailer-1")


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("mine", "dark = ", "is not valid TOML"),
        ("mine", "colors = 3", "is not a theme"),
        ("mine", '[colors]\ngood = "red"', "unknown field good"),
        ("my theme", "", "letters, digits"),
    ],
)
def test_a_theme_fault_names_the_file_and_the_cause(name, text, fault):
    write_theme(name, text)
    reason = Themes().error_for(name)
    assert f"{name}.toml" in reason
    assert fault in reason


async def test_switching_context_keeps_read_only_and_can_come_back(console, home, monkeypatch):
    (home / "config.toml").write_text(
        '[contexts.prod]\ntarget = "prod.db"\n[contexts.bad]\ntarget = "file:y"'
    )
    prod = ScriptedSource()
    prod.workers = [worker("prod-1")]
    monkeypatch.setattr(monitor, "open_source", lambda target, settings: prod)
    async with console(read_only=True) as user:
        await user.press("@", *"bad", "enter")
        await user.sees("For SQLite", "mailer-1")
        await user.press("@", *"prod", "enter")
        await user.sees("@prod", "prod-1", "read-only")
        await user.press("u")
        await user.sees("Cannot unregister")
        await user.press("@", "enter")
        await user.sees("jobs.db", "mailer-1")


async def test_the_palette_runs_what_keys_do(console):
    async with console() as user:
        await user.press(":", "pagedown")
        await user.sees("Filter the list")
        await user.press(*"to failures")
        await user.stops_seeing("Filter the list")
        await user.sees("Go to Failures")
        await user.press("enter")
        await user.sees("2 failure groups")
