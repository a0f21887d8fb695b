"""qtop demo: the console on a throwaway store, with real workers and real jobs."""

import os
import subprocess
import sys
from pathlib import Path

import click
from msgspec.structs import replace

from qtop.config import load_settings
from qtop.errors import Unavailable
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.cli.console import show
from qtop_tui.cli.options import console_options


@click.command()
@console_options
def demo(interval: int | None, theme: str | None) -> None:
    """Watch a small shop have a bad night. Leaves nothing behind."""
    # The director clears up when its input closes, so it does however this process ends.
    command = [sys.executable, "-P", "-m", "qtop_tui.cli.demo.director"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as director:
        assert director.stdout
        if not (folder := director.stdout.readline().strip()):
            raise Unavailable("The demo did not start.")
        os.environ.update(environment(Path(folder)))
        settings = load_settings()
        target = replace(resolve_target(None, settings), label="demo")
        show([Monitor(target, settings)], interval or 1000, theme)


def environment(folder: Path) -> dict[str, str]:
    return {
        "QTOP_CONFIG": str(folder / "config.toml"),
        "QTOP_TARGET": str(folder / "shop.db"),
        "XDG_STATE_HOME": str(folder),
    }
