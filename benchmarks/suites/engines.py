"""The engine beside other queues on the same database."""

import time
from functools import partial

from benchmarks.contest import Contender, cpu_per_100_000, rate
from benchmarks.gauges import cpu_percent
from benchmarks.report import RATE, Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import STORES, monitor_of
from tests.support import QTOP, eventually

_SQLITE_PEERS = ("huey", "litequeue", "persist-queue")
_POSTGRES_PEERS = ("pgqueuer", "procrastinate")
_JOBS = 30_000
_IDLE_S = 10
# These are so slow, or slow down so much with the backlog, that they get a shorter one. It only helps them.
_SHORT_BACKLOG = {"litequeue": 3000, "procrastinate": 3000, "bunqueue": 5000}


def sqlite(sandbox, rounds):
    race = partial(_race, sandbox, rounds, "sqlite")
    everyone = (*_SQLITE_PEERS, "bunqueue")
    yield from _rows("sqlite", "drain, one worker", race(everyone, _drain), 5)
    yield from _rows("sqlite", "bulk enqueue", race(everyone, lambda c: c.enqueue("bulk", _JOBS)), 3)
    singles = race(everyone, lambda c: c.enqueue("single", 10_000))
    yield from _rows("sqlite", 'single enqueue, `sync = "normal"`', singles, 1.5)
    synced = race(_SQLITE_PEERS, lambda c: c.enqueue("single", 1000), sync="full")
    yield Row('SQLite: single enqueue, `sync = "full"`', RATE, *synced.of(rate), times_better=1)
    waits = race(["huey"], lambda c: c.wake(25), sync="normal").of(lambda result: result["wait_s"] * 1000)
    yield Row("SQLite: enqueue to start, idle worker", "ms", *waits, times_better=20)
    yield Row("SQLite: CPU of three idle workers", "%", [_idle_cpu(sandbox)], at_most=0.5)


def postgres(sandbox, rounds):
    race = partial(_race, sandbox, rounds, "postgres", _POSTGRES_PEERS, sync="full")
    yield from _rows("postgres", "drain, one worker", race(_drain), 2)
    yield from _rows("postgres", "bulk enqueue", race(lambda c: c.enqueue("bulk", _JOBS)), 2.5)
    yield Row("PostgreSQL: single enqueue", RATE, *race(lambda c: c.enqueue("single", 1000)).of(rate))


def _idle_cpu(sandbox):
    store = sandbox.new_store()
    sandbox.output(QTOP, "queue", "sleep 0", "--target", store)
    supervisor = sandbox.start(QTOP, "work", "--target", store)
    with monitor_of(store) as monitor:
        eventually(lambda: monitor.job("1").state == "processed")
    time.sleep(1)  # The other workers may still be loading.
    return cpu_percent(supervisor.pid, _IDLE_S)


def _drain(contender):
    return contender.drain(_SHORT_BACKLOG.get(contender.name, _JOBS))


def _race(sandbox, rounds, store, peers, work, sync="normal"):
    def measure(name):
        return work(Contender(sandbox, name, sandbox.new_store(store), sync))

    sandbox.configure(engine={"sync": sync})
    return interleaved(rounds, {name: partial(measure, name) for name in ("qtop", *peers)})


def _rows(store, work, samples, times_better):
    yield Row(f"{STORES[store]}: {work}", RATE, *samples.of(rate), times_better=times_better)
    yield Row("… CPU for 100,000 jobs", "s", *samples.of(cpu_per_100_000))
