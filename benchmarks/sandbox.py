"""A throwaway folder with its own settings, stores and processes, which all end with it."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import psutil
import tomli_w

from qtop.config import load_settings
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from tests.support import QTOP, ROOT, eventually, free_port
from tests.support.postgres import Postgres
from tests.support.sshd import is_listening

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
TOKEN = "a-token-for-the-benchmarks-only"


class Sandbox(ExitStack):
    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="qtop-bench-"))).resolve()
        self._numbers = itertools.count()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("QTOP_")}
        for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
            environment[f"XDG_{kind}_HOME"] = str(self.folder / kind.lower())
        environment |= {"QTOP_CONFIG": str(self.folder / "config.toml"), "PYTHONPATH": str(ROOT)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.enter_context(patch.dict(os.environ, environment, clear=True))
        (self.folder / "config.toml").touch(0o600)
        self.log = self.enter_context((self.folder / "stderr.log").open("a"))
        return self

    def __exit__(self, kind, error, trace):
        if isinstance(error, Exception):
            error.add_note(f"Its processes last said:\n{Path(self.log.name).read_text()[-3000:]}")
        return super().__exit__(kind, error, trace)

    @cached_property
    def postgres(self):
        server = Postgres()
        self.callback(server.destroy)
        return server

    def configure(self, **tables):
        (self.folder / "config.toml").write_text(tomli_w.dumps(tables))

    def new_folder(self):
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def new_store(self, kind="sqlite"):
        """A target that nothing has opened yet."""
        return self.postgres.new_database() if kind == "postgres" else str(self.new_folder() / "jobs.db")

    def copy_store(self, target):
        """Nothing may have it open."""
        if not is_postgres(target):
            folder = shutil.copytree(Path(target).parent, self.new_folder(), dirs_exist_ok=True)
            os.sync()  # Or the copy would be written out during the measurement.
            return str(folder / Path(target).name)
        name, original = f"copy_{next(self._numbers)}", target.rpartition("/")[2]
        self.postgres.sql(
            self.postgres.url(), f"CREATE DATABASE {name} TEMPLATE {original} STRATEGY file_copy"
        )
        return self.postgres.url(name)

    def start(self, *command, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": self.log, "stderr": self.log, "text": True}
        process = subprocess.Popen(
            list(map(str, command)), cwd=self.folder, env=os.environ | (env or {}), **defaults | options
        )
        self.callback(kill, process)
        return process

    def output(self, *command, env=None):
        process = self.start(*command, env=env, stdout=subprocess.PIPE)
        printed = process.communicate(timeout=600)[0]
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return printed

    def serve(self, target):
        """A `qtop serve` process that accepts TOKEN, and its URL."""
        port = free_port()
        process = self.start(QTOP, "serve", "--target", target, "--port", port, env={"QTOP_TOKEN": TOKEN})
        eventually(lambda: is_listening(port), what="qtop serve")
        return process, f"http://127.0.0.1:{port}"

    def survivors(self):
        """Processes started here, even those that have lost their parent: they keep its working folder."""
        return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(self.folder)]


def python_module(name, *arguments):
    return sys.executable, "-m", name, *arguments


def is_postgres(target):
    return target.startswith("postgresql:")


def monitor_of(target):
    settings = load_settings()
    return Monitor(resolve_target(target, settings), settings)


def kill(process):
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(BrokenPipeError):
            pipe.close()


def stop(process):
    process.terminate()
    process.wait(timeout=60)


def total_over_tree(pid, measure):
    """The sum of `measure(process)` over a process and its descendants."""
    root, total = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total


def cpu_seconds(pid):
    return total_over_tree(pid, lambda process: sum(process.cpu_times()[:4]))


def memory_mb(pid):
    return total_over_tree(pid, lambda process: process.memory_info().rss) / 1e6
