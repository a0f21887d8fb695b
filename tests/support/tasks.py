"""Tasks for tests with real workers. Each run leaves lines in the file JOURNAL, outside the store."""

import asyncio
import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from qtop import Engine


def mark(*words):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(" ".join(map(str, words)) + "\n")


def wait_for(gate):
    while not Path(os.environ["JOURNAL"]).with_name(gate).exists():
        select.select([], [], [], 0.01)  # time.sleep fails under libfaketime.


def act(name, how="return", value=None):
    mark("start", name, os.getpid())
    match how:
        case "sleep":
            time.sleep(value)
        case "wait":
            wait_for(value)
        case "hold the gil":
            ctypes.PyDLL(None).sleep(value)
        case "raise":
            raise ValueError(value)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "spawn":
            mark("child", name, subprocess.Popen(["sleep", "300"]).pid)
            ctypes.PyDLL(None).sleep(300)
        case "freeze in a write" if not Path(os.environ["JOURNAL"]).with_name("froze").exists():
            Path(os.environ["JOURNAL"]).with_name("froze").touch()
            engine.store.database.write(lambda tx: os.kill(os.getpid(), signal.SIGSTOP), durable=False)
        case "fork":
            if not (child := os.fork()):
                sys.exit(3)
            mark("forked", name, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        case "print":
            print(value or name)
        case "print and hang":
            print(value)
            wait_for("never")
        case "clean up":
            try:
                wait_for("never")
            finally:
                mark("cleaned", name, "up")
        case "swallow":
            with contextlib.suppress(BaseException):
                wait_for(value)
        case "exit":
            os.chdir("/")
            sys.exit(value)
        case "leave a thread":
            threading.Thread(target=time.sleep, args=(300,)).start()
        case "show":
            mark("shown", name, os.environ.get(value))
    mark("end", name, os.getpid())


def define(engine):
    engine.task(name="job")(act)
    engine.task(name="once", retries=0)(act)
    engine.task(name="coalescing", coalesce=True)(act)
    engine.task(name="locked", lock="shared")(act)
    engine.task(name="urgent", priority=5)(act)
    engine.task(name="brief", timeout=0.5, retries=1, retry_delay=0.1)(act)
    engine.task(name="watched", warn_after=0.5)(act)
    engine.task(name="mail", queue="mail")(act)

    @engine.task
    def noop(number=0):
        pass

    @engine.task
    def add(a: int, b: float, *, label=""):
        mark("sum", label or "-", a + b)

    @engine.task(retries=0)
    def login(user, password):
        mark("password", user, password)
        raise PermissionError(f"{user} and {password} were refused by https://bot:url-secret@example.com/")

    @engine.task
    async def later(name):
        await asyncio.sleep(0.01)
        mark("end", name, os.getpid())

    @engine.task(timeout=0.3, retries=0)
    async def patient():
        try:
            await asyncio.sleep(300)
        finally:
            mark("cleaned", "up", "after")

    return engine


if Engine.inherited:
    engine = define(Engine())
