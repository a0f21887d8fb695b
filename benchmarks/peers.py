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
# Apart from the others, because Celery limits which releases of redis-py it runs with.
_FLOWER = {"flower": "2.2.0", "celery[redis]": "5.7.0"}
_BULL_BOARD = {"@bull-board/express": "9.10.1", "express": "5.3.0", "bullmq": "6.9.0", "ioredis": "6.2.0"}

_FOLDER = ROOT / ".bench"
_NPM_MANIFEST = (ROOT / "tests/support/bunqueue_npm/package.json").read_text()


@functools.cache
def python_environment():
    """What a process needs in its environment to import the peers."""
    return _pip_installed("python", PYTHON_PEERS)


@functools.cache
def flower_environment():
    return _pip_installed("flower", _FLOWER)


@functools.cache
def bunqueue_command():
    script = _npm_installed("bunqueue", _NPM_MANIFEST, "on_bunqueue.js")
    return script.with_name("node_modules") / ".bin/bun", script


@functools.cache
def bull_board_command():
    manifest = json.dumps({"private": True, "dependencies": _BULL_BOARD})
    return program("node"), _npm_installed("bull-board", manifest, "on_bull_board.js")


def versions():
    return PYTHON_PEERS | json.loads(_NPM_MANIFEST)["dependencies"] | _FLOWER | _BULL_BOARD


def _pip_installed(name, packages):
    pins = [f"{package}=={version}" for package, version in packages.items()]
    folder = installed(_FOLDER / name, [sys.executable, "-m", "pip", "install", "--target", ".", *pins])
    return {"PYTHONPATH": f"{ROOT}:{folder}"}


def _npm_installed(name, manifest, contender):
    """A copy of the contender's script, since Node and Bun look for packages beside it."""
    command = [program("npm"), "install", "--no-package-lock", "--no-audit", "--no-fund"]
    script = installed(_FOLDER / name, command, {"package.json": manifest}) / "contender.js"
    script.write_text((Path(__file__).parent / "contenders" / contender).read_text())
    return script
