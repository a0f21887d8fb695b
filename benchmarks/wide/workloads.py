"""Work that the engine was not tuned for.

A drain is timed from the start of `qtop work`, and its memory is that of the supervisor and its workers.
"""

import subprocess
import time
from functools import partial

from benchmarks import seeding
from benchmarks.gauges import memory_mb, timed
from benchmarks.sandbox import monitor_of, python_module, stop
from benchmarks.wide.shapes import TEN_KB, schedule_sleeps, task_in
from qtop import Engine
from qtop.model import JobFilter, JobRequest
from tests.support import QTOP, program

_APP = "benchmarks.wide.app"
_RUNNABLE = 20_000
_PRODUCERS = 8
_PATIENCE_S = 60


def workloads(sandbox, kind, n):
    sandbox.configure(engine={"grace": 0}, tasks={"true": {"command": [program("true")], "args": True}})
    for case in (
        _plain,
        _large,
        _many_queues,
        _scheduled,
        _paused,
        _locked,
        _coalescing,
        _commands,
        _crowded,
    ):
        target = sandbox.new_store(kind)
        with Engine(target) as engine:
            yield from case(sandbox, engine, partial(_drain, sandbox, target), n)


def _plain(sandbox, engine, drain, n):
    yield "`enqueue_many`: N jobs", timed(_add, engine, n)
    yield "Drain: N jobs", drain(n)


def _large(sandbox, engine, drain, n):
    calls = [(number, TEN_KB) for number in range(n // 10)]
    yield "`enqueue_many`: N/10 jobs of 10 KB", timed(task_in(engine, "default").enqueue_many, calls)
    yield "Drain: N/10 jobs of 10 KB", drain(len(calls))


def _many_queues(sandbox, engine, drain, n):
    queues = list(map(seeding.queue_name, range(n // 100)))
    share = _RUNNABLE // len(queues)
    yield (
        f"`enqueue_many`: {_RUNNABLE:,} jobs over N/100 queues",
        timed(lambda: [_add(engine, share, queue) for queue in queues]),
    )
    yield (
        f"Drain: {_RUNNABLE:,} jobs over N/100 queues",
        drain(share * len(queues), "--queues", ",".join(queues)),
    )


def _scheduled(sandbox, engine, drain, n):
    target = engine.target.address
    yield "Schedule N jobs", timed(schedule_sleeps, target, n, 3600)
    _add(engine, _RUNNABLE)
    yield f"Drain: {_RUNNABLE:,} jobs beside N scheduled", drain(_RUNNABLE)
    with monitor_of(target) as monitor:
        monitor.enqueue([JobRequest("noop", [], delay_s=0)] * n)
    yield "Drain: N scheduled jobs that fall due at once", drain(_RUNNABLE + n)


def _paused(sandbox, engine, drain, n):
    _add(engine, n, "paused")
    with monitor_of(engine.target.address) as monitor:
        monitor.perform(monitor.plan("pause", ["paused"]))
    _add(engine, _RUNNABLE)
    yield f"Drain: {_RUNNABLE:,} jobs behind N paused", drain(_RUNNABLE, "--queues", "paused,default")


def _locked(sandbox, engine, drain, n):
    task = engine.task(name="locked", lock="shared", priority=1)(lambda seconds: None)
    task.enqueue_many([(_PATIENCE_S,)] * n)
    _add(engine, _RUNNABLE)
    yield f"Drain: {_RUNNABLE:,} jobs behind N that wait for a held lock", drain(_RUNNABLE, workers=2)


def _coalescing(sandbox, engine, drain, n):
    task = engine.task(name="coalescing", coalesce=True)(lambda key: None)
    calls = [(number,) for number in range(n)]
    yield "`enqueue_many`: N distinct coalescing keys", timed(task.enqueue_many, calls)
    yield "`enqueue_many`: the same keys again", timed(task.enqueue_many, calls)
    yield "100 single enqueues beside N keys", timed(lambda: [task.enqueue(-number) for number in range(100)])
    yield "Drain: the first 1,000 of N coalescing jobs", drain(min(n, 1000))


def _commands(sandbox, engine, drain, n):
    count = n // 100
    yield (
        "Enqueue N/100 command tasks, singly",
        timed(lambda: [engine.enqueue("true", k) for k in range(count)]),
    )
    yield "Drain: N/100 command tasks", drain(count)


def _crowded(sandbox, engine, drain, n):
    each, environment = n // 5 // _PRODUCERS, {"QTOP_TARGET": engine.target.address}
    engine.store.database.create()
    start = partial(sandbox.start, *python_module(_APP, each), env=environment, stdout=subprocess.PIPE)
    producers = [start() for _ in range(_PRODUCERS)]
    yield (
        "8 producers and 4 workers: N/5 single enqueues, to the last job",
        drain(each * _PRODUCERS, workers=4),
    )
    yield "… the slowest enqueue", {"seconds": max(float(each.communicate()[0]) for each in producers)}


def _add(engine, count, queue="default"):
    task_in(engine, queue).enqueue_many((number,) for number in range(count))


def _drain(sandbox, target, processed, *options, workers=1):
    """Until the store holds that many processed jobs."""
    began, peak_mb = time.perf_counter(), 0
    supervisor = sandbox.start(QTOP, "work", _APP, "--target", target, "--workers", workers, *options)
    with monitor_of(target) as monitor:
        while monitor.jobs(JobFilter(states=("processed",)), limit=1).total < processed:
            seconds = time.perf_counter() - began
            if seconds > _PATIENCE_S or supervisor.poll() is not None:
                raise TimeoutError(f"{processed:,} jobs were not processed.")
            peak_mb = max(peak_mb, memory_mb(supervisor.pid))
            time.sleep(max(0.01, seconds / 30))  # Looks less often as time goes on, to stay out of the way.
    seconds = time.perf_counter() - began
    stop(supervisor)
    return {"seconds": seconds, "peak_mb": peak_mb}
