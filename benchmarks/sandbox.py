"""A throwaway folder with its own settings, stores and processes, which all end with it."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil
import tomli_w

from qtop.config import load_settings
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from tests.support import QTOP, ROOT, eventually, free_port
from tests.support.postgres import Postgres
from tests.support.redis_server import RedisServer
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

    @contextmanager
    def copy_of(self, target):
        """A copy of a store that nothing has open."""
        if is_postgres(target):
            run = partial(self.postgres.sql, self.postgres.url())
            run(f"CREATE DATABASE copy TEMPLATE {target.rpartition('/')[2]} STRATEGY file_copy")
            yield self.postgres.url("copy")
            run("DROP DATABASE copy WITH (FORCE)")
        else:
            folder = shutil.copytree(Path(target).parent, self.folder / "copy", ignore=_special_files)
            os.sync()  # Or the copy would be written out during the measurement.
            yield str(folder / Path(target).name)
            shutil.rmtree(folder)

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

    def meter(self, *command, env=None, statuses=(0,)):
        """What a whole process costs, and under "output" what it prints."""
        output = self.folder / "stdout"
        cost = json.loads(self.output(*python_module("benchmarks.meter", output, *command), env=env))
        if cost["status"] not in statuses:
            raise subprocess.CalledProcessError(cost["status"], command)
        return cost | {"output": output.read_text()}

    def new_redis(self):
        return self.enter_context(RedisServer(self.new_folder()))

    def serve(self, target):
        """A `qtop serve` process that accepts TOKEN, and a client of it."""
        port = free_port()
        process = self.start(QTOP, "serve", "--target", target, "--port", port, env={"QTOP_TOKEN": TOKEN})
        eventually(lambda: is_listening(port), what="qtop serve")
        headers = {"Authorization": f"Bearer {TOKEN}"}
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False
        )
        return process, self.enter_context(client)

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


def _special_files(folder, names):
    return [name for name in names if not Path(folder, name).is_file()]
