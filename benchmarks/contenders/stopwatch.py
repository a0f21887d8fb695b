"""The job that every contender runs. It times a worker from its first job to its last, without start-up."""

import asyncio
import json
import mmap
import threading
import time
from pathlib import Path
from statistics import median

from benchmarks.contenders import ENDS, JOBS, WAIT_S


class Stopwatch:
    def __init__(self, cpu_clock=time.process_time):
        self.has_stopped = threading.Event()
        self._cpu_clock = cpu_clock
        self._starts = {}  # By job, so that one that runs twice counts once.
        self._first, self._began = threading.Lock(), None

    def blocking_job(self, number, recipient, sent_at):
        self._start()
        time.sleep(WAIT_S)
        self.job(number, recipient, sent_at)

    async def awaiting_job(self, number, recipient, sent_at):
        self._start()
        await asyncio.sleep(WAIT_S)
        self.job(number, recipient, sent_at)

    def _start(self):
        if self._began is None and self._first.acquire(blocking=False):
            self._cpu_began, self._began = self._cpu_clock(), time.monotonic()
            print("started", flush=True)

    def job(self, number, recipient, sent_at):
        starts = self._starts
        if not starts:
            self._start()
        starts[number, sent_at] = time.monotonic()
        if len(starts) == JOBS:
            self._stop()

    def _stop(self):
        result = {"jobs": JOBS - 1, "seconds": time.monotonic() - self._began}
        result["cpu_s"] = self._cpu_clock() - self._cpu_began
        result["wait_s"] = median(started - sent_at for (_, sent_at), started in self._starts.items())
        print(json.dumps(result), flush=True)
        self.has_stopped.set()


def shared_times(path):
    with Path(path).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def job_of_many_workers():
    """It notes when it ended in a file that all the workers share."""
    ends = shared_times(ENDS)

    def job(number, recipient, sent_at):
        time.sleep(WAIT_S)
        ends[number] = time.monotonic()

    return job
