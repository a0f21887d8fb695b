import os
import sys
import time
from pathlib import Path

import psutil

from benchmarks.contenders import ADDRESS, CONCURRENCY, OPTIONS, WAIT_S, WORKERS
from benchmarks.contenders.stopwatch import Stopwatch, job_of_many_workers
from qtop import Engine


def _cpu_with_supervisor():
    return time.process_time() + sum(psutil.Process(os.getppid()).cpu_times()[:2])


engine = Engine(ADDRESS)
stopwatch = Stopwatch(_cpu_with_supervisor)
waits = stopwatch.awaiting_job if engine.target.kind == "postgres" else stopwatch.blocking_job
function = job_of_many_workers() if WORKERS > 1 else waits if WAIT_S else stopwatch.job
names = ["job", *(f"job_{number}" for number in range(1, OPTIONS.pop("tasks", 1)))]
lock_keys = OPTIONS.pop("lock_keys", None)
tasks = [engine.task(name=name, **OPTIONS)(function) for name in names]
job = tasks[0]


def enqueue_many(calls):
    if lock_keys:
        calls = [(number, f"{number % lock_keys}-{to}", sent_at) for number, to, sent_at in calls]
    for first, task in enumerate(tasks[: len(calls)]):
        task.enqueue_many(calls[first :: len(tasks)])


def enqueue_each(calls):
    for call in calls:
        job.enqueue(*call)


def waiting():
    return sum(
        queue.pending + queue.processing + queue.failed for queue in engine.store.snapshots.take().queues
    )


def work():
    qtop = Path(sys.executable).with_name("qtop")
    os.execv(qtop, [qtop, "work", __name__, "--workers", str(WORKERS), "--concurrency", str(CONCURRENCY)])
