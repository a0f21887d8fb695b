"""A throwaway PostgreSQL server on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import free_port, program
from tests.support.clock import FakeClock


class Postgres:
    def __init__(self, *settings, standby_of=None, has_fake_clock=False):
        self._settings = "".join(f" -c {each}" for each in settings)
        self.bin = Path(program("pg_ctl", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])).parent
        self.user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self.folder = Path(tempfile.mkdtemp(prefix="qtop-pg-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.data = self.folder / "data"
        self.clock = FakeClock(self.folder / "clock") if has_fake_clock else None
        self.port = free_port()
        self._numbers = itertools.count()
        if standby_of:
            self._run(
                "pg_basebackup", "-D", self.data, "-d", standby_of.url(), "-R", "-c", "fast", "--no-sync"
            )
        else:
            self._run("initdb", "-D", self.data, "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        # The superuser needs no password; every other role does.
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(f"{rules}host replication postgres 127.0.0.1/32 trust\n")
        self.start()

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"test_{next(self._numbers)}"
        self.sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    @staticmethod
    def sql(url, statement):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}{self._settings}"
        env = self.clock and os.environ | self.clock.environment
        self._run("pg_ctl", "-D", self.data, "-o", options, "-l", self.folder / "log", "-w", "start", env=env)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "-D", self.data, "-m", mode, "-w", "stop")

    def destroy(self):
        if (self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def _run(self, name, *arguments, env=None):
        command = [self.bin / name, *arguments]
        subprocess.run(
            command, user=self.user, cwd=self.folder, env=env, check=True, stdout=subprocess.DEVNULL
        )
