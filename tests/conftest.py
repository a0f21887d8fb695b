import os
import subprocess
from contextlib import closing

import pytest
from hypothesis import settings

from tests.support import QTOP
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keeps each test away from the real settings and stores. Settings go in `home / "config.toml"`."""
    for name in [name for name in os.environ if name.startswith("QTOP_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or every process compiles qtop anew.
    folder = tmp_path / "home"
    folder.mkdir()
    for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(folder / kind.lower()))
    (folder / "config.toml").touch(0o600)
    monkeypatch.setenv("QTOP_CONFIG", str(folder / "config.toml"))
    return folder


@pytest.fixture
def qtop(tmp_path):
    """Runs the real command to its end, with no terminal."""

    def run(*arguments, env=None, **options):
        options = {"cwd": tmp_path, "input": "", "timeout": 60, **options}
        command = [QTOP, *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, env=os.environ | (env or {}), **options
        )

    return run


@pytest.fixture(scope="session")
def postgres():
    server = Postgres("fsync=off")  # No test cuts the power.
    yield server
    server.destroy()


@pytest.fixture(params=["sqlite", "postgres"])
def store_target(request, tmp_path):
    """Where a new, empty store can be made, on each database in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "jobs.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def fleet(store_target, tmp_path, monkeypatch):
    with closing(Fleet(store_target, tmp_path, monkeypatch)) as started:
        yield started


@pytest.fixture
def local(tmp_path, monkeypatch):
    """A fleet on SQLite alone, for behaviour that does not depend on the store."""
    with closing(Fleet(str(tmp_path / "jobs.db"), tmp_path, monkeypatch)) as started:
        yield started
