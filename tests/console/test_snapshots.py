"""How each screen looks. After a deliberate change, run with --snapshot-update and look at the result."""

import pytest

from qtop.errors import Unavailable
from tests.console.driving import User, console_app
from tests.console.scripted_past import SourceWithPast

SMALL, LARGE = (80, 24), (160, 48)

# For each scene, its theme, its size, and pairs of keys and the text that they bring up.
SCENES = {
    "workers": ("dark", SMALL, [("enter", "Concurrency")]),
    "queues": ("dark", SMALL, [("2", "trends of")]),
    "jobs": ("dark", SMALL, [("3", "16 jobs"), ("enter", "Traceback")]),
    "pager": ("dark", SMALL, [("3", "16 jobs"), ("l", "Traceback")]),
    "failures": ("dark", SMALL, [("4", "Will retry")]),
    "alerts": ("dark", SMALL, [("5", "3 ended")]),
    "tasks": ("dark", SMALL, [("6", " 1h")]),
    "history": ("dark", SMALL, [("h", "supervisor down")]),
    "wide-history": ("16-color", LARGE, [("h", "supervisor down"), ("down", "15:34:00–15:34:20")]),
    "confirm": ("dark", SMALL, [("u", "Unregister worker billing-1?")]),
    "help": ("high-contrast", SMALL, [("?", "Everywhere")]),
    "settings": ("16-color", SMALL, [(",", "Poll every")]),
    "wide-queues": ("light", LARGE, [("2", "trends of")]),
}


@pytest.fixture
def source(stopped_clock):
    return SourceWithPast()


@pytest.mark.parametrize("scene", SCENES)
def test_screen(snap_compare, source, scene):
    theme, size, steps = SCENES[scene]

    async def arrive(pilot):
        user = User(pilot)
        await user.sees("mailer-1")
        for key, text in steps:
            await user.press(key)
            await user.sees(text)

    assert snap_compare(console_app(source, theme=theme), terminal_size=size, run_before=arrive)


def test_offline(snap_compare, source):
    async def lose_the_source(pilot):
        user = User(pilot)
        await user.sees("mailer-1")
        source.fault = Unavailable("Cannot reach the server: the connection was refused.")
        await user.press("r")
        await user.sees("r Retry")

    assert snap_compare(console_app(source), run_before=lose_the_source)
