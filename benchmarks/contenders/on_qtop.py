import os
import sys
import time
from pathlib import Path

import psutil

from benchmarks.contenders import ADDRESS, CONCURRENCY, WAIT_S
from benchmarks.contenders.stopwatch import Stopwatch
from qtop import Engine


def _cpu_with_supervisor():
    return time.process_time() + sum(psutil.Process(os.getppid()).cpu_times()[:2])


engine = Engine(ADDRESS)
stopwatch = Stopwatch(_cpu_with_supervisor)
waits = stopwatch.awaiting_job if engine.target.kind == "postgres" else stopwatch.blocking_job
job = engine.task(waits if WAIT_S else stopwatch.job)
enqueue_many = job.enqueue_many


def enqueue_each(calls):
    for call in calls:
        job.enqueue(*call)


def waiting():
    return sum(
        queue.pending + queue.processing + queue.failed for queue in engine.store.snapshots.take().queues
    )


def work():
    qtop = Path(sys.executable).with_name("qtop")
    os.execv(qtop, [qtop, "work", __name__, "--workers", "1", "--concurrency", str(CONCURRENCY)])
