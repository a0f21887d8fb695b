"""python -m benchmarks.contenders NAME single|bulk|trickle|waiting|work. Each prints its result as JSON."""

import json
import random
import sys
import time
from importlib import import_module

from benchmarks.contenders import JOBS

_JOBS_PER_BULK_CALL = 5000
_RECIPIENT = "someone@example.com"


def single(contender):
    return _timed(contender.enqueue_each, JOBS)


def bulk(contender):
    return _timed(contender.enqueue_many, _JOBS_PER_BULK_CALL)


def trickle(contender):
    for number in range(JOBS):
        time.sleep(random.uniform(0.02, 0.1))  # Out of step with any worker that polls.
        contender.enqueue_each([(number, _RECIPIENT, time.monotonic())])


def waiting(contender):
    return contender.waiting()


def work(contender):
    contender.work()


def _timed(enqueue, step):
    calls = [(number, _RECIPIENT, time.monotonic()) for number in range(JOBS)]
    enqueue(calls[:1])  # Connects, and makes the tables.
    began, cpu_began = time.perf_counter(), time.process_time()
    for start in range(1, JOBS, step):
        enqueue(calls[start : start + step])
    return {
        "jobs": JOBS - 1,
        "seconds": time.perf_counter() - began,
        "cpu_s": time.process_time() - cpu_began,
    }


if __name__ == "__main__":
    name, role = sys.argv[1:]
    roles = {each.__name__: each for each in (single, bulk, trickle, waiting, work)}
    print(json.dumps(roles[role](import_module(f"benchmarks.contenders.on_{name.replace('-', '_')}"))))
