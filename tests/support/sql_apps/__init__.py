"""Real applications of the SQL queues. Each is a process that adds jobs and, once told to, serves "mail"."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import program
from tests.support.installing import installed

_HERE = Path(__file__).parent
_PACKAGES = {
    "pgboss": ["pg-boss@12.40.0"],
    "graphile": ["graphile-worker@0.18.0"],
    "procrastinate": ["procrastinate==3.10.0", "psycopg[binary]"],
    "pgqueuer": ["pgqueuer[asyncpg]==1.6.0"],
    "django": ["django~=5.2.8", "django-tasks-db[compat]==0.13.0", "psycopg[binary]"],
    "oban": ["oban==0.7.0"],
}
REAL_SYSTEMS = list(_PACKAGES)


class App:
    def __init__(self, kind, url, folder, package=None):
        self.kind, self.url, self.folder = kind, str(url), folder
        command, environment = _command(kind, [package] if package else _PACKAGES[kind])
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | environment | {"DATABASE_URL": self.url},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.kill()

    def kill(self):
        with self._process:
            self._process.kill()

    def do(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, (self.folder / "log").read_text()
        return json.loads(reply)

    def add(self, *payloads, queue="mail", delay=0, retries=0):
        self.do("add", queue, payloads, {"delay": delay, "retries": retries})

    def ran(self):
        """The payloads of the jobs that did not fail."""
        path = self.folder / "ran"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def fix(self):
        """From now on no job fails."""
        (self.folder / "fixed").touch()


def _command(kind, packages):
    if (script := _HERE / f"{kind}_app.mjs").exists():
        install = [
            program("npm"),
            "install",
            "--no-package-lock",
            "--no-audit",
            "--no-fund",
            *packages,
        ]
        files = {path.name: path.read_text() for path in (script, _HERE / "common.mjs")}
        return [program("node"), installed(kind, install, files | {"package.json": "{}"}) / script.name], {}
    python = _python_for_oban() if kind == "oban" else sys.executable
    home = installed(kind, [python, "-m", "pip", "install", "--target", "packages", *packages])
    return [python, _HERE / f"{kind}_app.py"], {"PYTHONPATH": str(home / "packages")}


def _python_for_oban():
    if sys.version_info >= (3, 12):
        return sys.executable
    for python in filter(None, map(shutil.which, ("python3.13", "python3.12"))):
        if subprocess.run([python, "-m", "pip", "--version"], capture_output=True).returncode == 0:
            return python
    return pytest.skip("Oban needs Python 3.12 or later")
