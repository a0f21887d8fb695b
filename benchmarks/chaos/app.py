"""One task for each way in which the engine hands out jobs."""

import asyncio
import time

from benchmarks.chaos.evidence import alone, witnessed
from qtop import Engine, current_job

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


@engine.task(lock="{group}", on_success=["follower"])
async def keyed(key, group):
    with alone(group), witnessed(key):
        await asyncio.sleep(0.003)


@engine.task
def follower():
    pass


@engine.task(cron="* * * * *", on_success=["follower"])
def scheduled():
    """Producers bring its next run forward, so that it has many ticks."""
    with alone("scheduled"), witnessed(f"tick-{current_job().id}"):
        time.sleep(0.003)
