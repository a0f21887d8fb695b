"""The programs that qtop is measured beside, installed at first use into .bench/."""

import functools
import json
import sys
from pathlib import Path

from tests.support import ROOT, program
from tests.support.installing import installed

PYTHON_PEERS = {
    "huey": "3.6.1",
    "litequeue": "0.9",
    "persist-queue": "1.1.0",
    "pgqueuer": "1.6.0",
    "asyncpg": "0.32.0",
    "uvloop": "0.24.0",
    "procrastinate": "3.10.0",
    "rq": "3.1.0",
}

_FOLDER = ROOT / ".bench"
_NPM_MANIFEST = (ROOT / "tests/support/bunqueue_npm/package.json").read_text()


@functools.cache
def python_environment():
    """What a process needs in its environment to import the peers."""
    pins = [f"{name}=={version}" for name, version in PYTHON_PEERS.items()]
    folder = installed(_FOLDER / "python", [sys.executable, "-m", "pip", "install", "--target", ".", *pins])
    return {"PYTHONPATH": f"{ROOT}:{folder}"}


@functools.cache
def bunqueue_command():
    command = [program("npm"), "install", "--no-package-lock", "--no-audit", "--no-fund"]
    folder = installed(_FOLDER / "bunqueue", command, {"package.json": _NPM_MANIFEST})
    script = folder / "contender.js"  # Bun looks for packages beside the script.
    script.write_text((Path(__file__).parent / "contenders/on_bunqueue.js").read_text())
    return folder / "node_modules/.bin/bun", script


def versions():
    return PYTHON_PEERS | json.loads(_NPM_MANIFEST)["dependencies"]
