"""Jobs that wait for I/O, many at once in one worker."""

from functools import partial

from benchmarks.contest import Contender, cpu_per_100_000, rate
from benchmarks.report import RATE, Row
from benchmarks.rounds import interleaved


def waiting(sandbox, rounds):
    def race(store, peer, jobs, wait_s, concurrency):
        def drain(name):
            return Contender(sandbox, name, sandbox.new_store(store), "full", wait_s, concurrency).drain(jobs)

        return interleaved(rounds, {name: partial(drain, name) for name in ("qtop", peer)})

    awaited = race("postgres", "pgqueuer", 20_000, 0.05, 8192)
    yield Row("PostgreSQL: 20,000 async jobs of 50 ms, one worker", RATE, *awaited.of(rate), times_better=2)
    yield Row("… CPU for 100,000 jobs", "s", *awaited.of(cpu_per_100_000))
    yield Row("… peak memory, with the supervisor", "MB", *awaited.of("peak_mb"), at_most=150)
    blocking = race("sqlite", "huey", 500, 0.2, 50)
    yield Row("SQLite: 500 blocking calls of 200 ms, 50 threads", RATE, *blocking.of(rate), times_better=1)
    yield Row("… peak memory, with the supervisor", "MB", *blocking.of("peak_mb"), at_most=100)
