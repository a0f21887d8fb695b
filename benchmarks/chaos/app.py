"""One task for each way in which the engine hands out jobs."""

import time

from benchmarks.chaos.evidence import alone, witnessed
from qtop import Engine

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
