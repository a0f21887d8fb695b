"""qtop beside itself: with a hundred times the jobs, and with consoles attached."""

from contextlib import ExitStack
from functools import partial

from benchmarks import seeding
from benchmarks.contenders.stopwatch import Stopwatch
from benchmarks.contest import Contender, rate
from benchmarks.gauges import timed
from benchmarks.report import RATE, Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import STORES, monitor_of
from benchmarks.terminal import Terminal
from qtop import Engine
from qtop.model import JobFilter
from tests.support import QTOP

_SIZES = {"qtop": 1_000_000, "at 10,000 jobs": 10_000}
_READINGS = {
    "snapshot": lambda monitor: monitor.poll().queues,
    "first page of jobs": lambda monitor: monitor.jobs(JobFilter()).jobs,
    "first page of pending jobs": lambda monitor: monitor.jobs(JobFilter(states=("pending",))).jobs,
    "failure groups": lambda monitor: monitor.failures(),
}
_READINGS_PER_ROUND = 10
_DRAINED = 20_000
_DRAINED_WHILE_WATCHED = 300_000
_CONSOLES = 5


def scale(sandbox, rounds):
    for kind, label in STORES.items():
        stores = {name: _filled_store(sandbox, kind, jobs) for name, jobs in _SIZES.items()}
        with ExitStack() as stack:
            monitors = {name: stack.enter_context(monitor_of(store)) for name, store in stores.items()}
            for work, read in _READINGS.items():
                readings = {name: partial(_ms_to, read, monitor) for name, monitor in monitors.items()}
                samples = interleaved(rounds * _READINGS_PER_ROUND, readings)
                yield Row(f"{label}, 1,000,000 jobs: {work}", "ms", *samples.of(float), times_worse=2)
        yield from _whole_list(sandbox, label, stores["qtop"])
        drains = interleaved(rounds, {name: partial(_drain_copy, sandbox, s) for name, s in stores.items()})
        yield Row(f"{label}, 1,000,000 jobs: drain", RATE, *drains.of(rate), times_worse=2)


def crowded(sandbox, rounds):
    for kind, label in STORES.items():
        stores = {"qtop": sandbox.new_store(kind), "with 100": sandbox.new_store(kind)}
        for store, workers in zip(stores.values(), (100_000, 100), strict=True):
            seeding.add_workers(store, workers)
        for command in ("check", "status"):
            runs = {
                name: partial(sandbox.meter, QTOP, command, "--target", at) for name, at in stores.items()
            }
            costs = interleaved(rounds, runs).of(lambda cost: cost["seconds"] * 1000)
            yield Row(f"{label}, 100,000 workers: `qtop {command}`", "ms", *costs, times_worse=2)


def attached(sandbox, rounds):
    drain = partial(_drain_watched, sandbox)
    samples = interleaved(rounds, {"qtop": partial(drain, _CONSOLES), "alone": partial(drain, 0)})
    yield Row("SQLite: drain with five consoles attached", RATE, *samples.of(rate), times_worse=1 / 0.9)


def _filled_store(sandbox, kind, jobs):
    store = sandbox.new_store(kind)
    with Engine(store) as engine:
        task = engine.task(Stopwatch().job)
        seeding.add_jobs(task, pending=jobs // 2, processed=jobs * 45 // 100, dead=jobs // 20)
    return store


def _whole_list(sandbox, label, store):
    cost = sandbox.meter(QTOP, "jobs", "--limit", 0, "--target", store)
    assert cost["output"].count("\n") == _SIZES["qtop"] + 1
    yield Row(f"{label}, 1,000,000 jobs: `qtop jobs --limit 0`", "s", [cost["seconds"]])
    yield Row("… peak memory", "MB", [cost["peak_mb"]], at_most=100)


def _ms_to(read, monitor):
    assert read(monitor)
    return timed(read, monitor)["seconds"] * 1000


def _drain_copy(sandbox, store):
    with sandbox.copy_of(store) as copy:
        return Contender(sandbox, "qtop", copy).drain(_DRAINED)


def _drain_watched(sandbox, consoles):
    store = sandbox.new_store()
    seeding.add_workers(store, 1)
    with ExitStack() as stack:
        for _ in range(consoles):
            terminal = stack.enter_context(Terminal(sandbox, QTOP, store, "--interval", 1000))
            terminal.seconds_until(seeding.WORKER_PREFIX)
        return Contender(sandbox, "qtop", store).drain(_DRAINED_WHILE_WATCHED)
