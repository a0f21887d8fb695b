"""One task for each way in which the engine hands out jobs."""

import asyncio
import logging
import subprocess
import time

from benchmarks.chaos.evidence import FOLLOWED, LED, alone, witnessed, write
from qtop import Engine, Fail, current_job

PASSWORD = "Xq7-not-for-logs-4Zr"
engine = Engine()


@engine.task(queue="bulk")
def fast(key):
    with witnessed(key):
        pass


@engine.task(priority=1)
def slow(key):
    with witnessed(key):
        time.sleep(0.02)


@engine.task(coalesce=True)
def coalescing(key):
    with alone(key), witnessed(key):
        time.sleep(0.005)


@engine.task(lock="shared")
def locked(key):
    with alone("shared"), witnessed(key):
        time.sleep(0.003)


@engine.task(lock="{group}", on_success=["follower keyed"])
async def keyed(key, group):
    with alone(group), witnessed(key):
        await asyncio.sleep(0.003)
    write(LED, [[current_job().id]])


@engine.task
def follower(of):
    if of == "keyed":
        write(FOLLOWED, [[current_job().id]])


@engine.task(cron="* * * * *", on_success=["follower scheduled"])
def scheduled():
    """Producers bring its next run forward, so that it has many ticks."""
    with alone("scheduled"), witnessed(f"tick-{current_job().id}"):
        time.sleep(0.003)


@engine.task
def talks(key, password):
    with witnessed(key):
        print("first", key, password)
        current_job().progress(1, 2, key)
        subprocess.run(["echo", "last", key], check=True)


@engine.task
async def talks_async(key, password):
    with witnessed(key):
        print("first", key, password)
        await asyncio.sleep(0.01)
        await asyncio.to_thread(print, "last", key)


@engine.task(queue="faulty")
def fails_once(key):
    with witnessed(key):
        logging.getLogger(__name__).info("Trying %s", key)
        if current_job().attempt == 1:
            raise ValueError(f"no luck with {key}")


@engine.task(queue="faulty", timeout=0.5)
async def overruns_once(key):
    with witnessed(key):
        await asyncio.sleep(60 if current_job().attempt == 1 else 0)


@engine.task
def dies(key):
    with witnessed(key):
        pass
    raise Fail(key)
