"""What the workers of the wide suite run. A job's options are set where it is enqueued.

As a program, it is a producer that prints how long its slowest enqueue took.
"""

import sys
import time

from qtop import Engine

engine = Engine()
noop = engine.task(name="noop")(lambda *args: None)
engine.task(name="coalescing")(lambda key: None)
engine.task(name="locked")(lambda seconds: time.sleep(seconds))

if __name__ == "__main__":
    noop.enqueue(0)
    slowest_s = 0
    for number in range(1, int(sys.argv[1])):
        began = time.perf_counter()
        noop.enqueue(number)
        slowest_s = max(slowest_s, time.perf_counter() - began)
    print(slowest_s)
