"""Helpers that the tests share."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
QTOP = str(Path(sys.executable).with_name("qtop"))


def eventually(check, timeout=20, what=None, pause_s=0.03):
    """Wait until `check()` gives something true, and return that."""
    began = time.monotonic()
    while not (result := check()):
        waited_s = time.monotonic() - began
        assert waited_s < timeout, f"gave up waiting for {what or check.__code__}: {result!r}"
        time.sleep(
            max(pause_s, min(waited_s / 10, 0.1))
        )  # Or long waits would take the CPU from other tests.
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def missing(reason):
    """A skip for a user, a failure in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, *folders):
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or missing(f"{name} is not installed")


def outside_data(relative):
    """Samples that are kept beside the checkout, not in it."""
    path = ROOT.parent / "shared" / relative
    return path if path.exists() else pytest.skip(f"no sample data at {relative}")
