"""Starts the console. The first poll runs while Textual loads."""

import gc
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qtop.errors import BadInput
from qtop.monitor import Monitor

_FIRST_POLL_WAIT_S = 0.05
_CLOSING_WAIT_S = 2
_HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGTSTP, signal.SIGCONT)


def run_console(
    monitors: Sequence[Monitor], *, interval_ms: int | None = None, theme: str | None = None
) -> None:
    """Run until the user quits, and close the monitors. The caller has checked that there is a terminal."""
    # Starting makes many objects and no garbage. Never collecting them shortens it by a tenth.
    gc.disable()
    from concurrent.futures import wait

    from qtop_tui.console import background
    from qtop_tui.console.poll_result import start_poll
    from qtop_tui.console.themes import PLAIN_THEME, Themes

    themes = Themes()
    if theme is not None and (error := themes.error_for(theme)):
        raise BadInput(error)
    if not os.environ.get("NO_COLOR"):
        os.environ.pop("NO_COLOR", None)  # Empty means unset, but Textual would heed it.
    first = [start_poll(monitor) for monitor in monitors]

    import asyncio

    from qtop_tui.console.app import ConsoleApp
    from qtop_tui.console.poller import Poller

    colors = _color_system()
    if os.environ.get("NO_COLOR") or (theme is None and colors == "standard"):
        theme = PLAIN_THEME
    # A local poll gets little done while this thread computes. Letting it end saves drawing an empty screen.
    wait(first, _FIRST_POLL_WAIT_S)
    gc.freeze()
    gc.enable()
    pollers = [Poller(monitor, interval_ms, poll) for monitor, poll in zip(monitors, first, strict=True)]
    app = ConsoleApp(pollers, themes, theme, has_256_colors=colors == "256")
    del first  # It holds whole snapshots.
    with _signals_restored():
        asyncio.run(app.run_async(mouse=monitors[0].settings.console.mouse))
    wait([background.start(monitor.close) for monitor in app.monitors], _CLOSING_WAIT_S)
    if app.return_code:
        raise SystemExit(app.return_code)


def _color_system() -> str | None:
    """The one that Textual will draw in. "standard" is 16 colours."""
    from rich.console import Console
    from textual.constants import COLOR_SYSTEM

    return Console(force_terminal=True).color_system if COLOR_SYSTEM == "auto" else COLOR_SYSTEM


@contextmanager
def _signals_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in _HANDLED_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
