"""The job that every contender runs. It times a worker from its first job to its last, without start-up."""

import json
import threading
import time
from statistics import median

from benchmarks.contenders import JOBS


class Stopwatch:
    def __init__(self, cpu_clock=time.process_time):
        self.has_stopped = threading.Event()
        self._cpu_clock = cpu_clock
        self._starts = {}  # By job, so that one that runs twice counts once.

    def job(self, number, recipient, sent_at):
        starts = self._starts
        if not starts:
            print("started", flush=True)
            self._cpu_began, self._began = self._cpu_clock(), time.monotonic()
        starts[number, sent_at] = time.monotonic()
        if len(starts) == JOBS:
            self._stop()

    def _stop(self):
        result = {"jobs": JOBS - 1, "seconds": time.monotonic() - self._began}
        result["cpu_s"] = self._cpu_clock() - self._cpu_began
        result["wait_s"] = median(started - sent_at for (_, sent_at), started in self._starts.items())
        print(json.dumps(result), flush=True)
        self.has_stopped.set()
