"""Fifty targets at once: 30 stores, 10 databases of RQ and 10 contexts over HTTP."""

import time
from functools import partial
from statistics import median
from types import SimpleNamespace

from benchmarks import seeding
from benchmarks.gauges import cpu_percent, memory_mb
from benchmarks.report import Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import TOKEN, kill
from benchmarks.terminal import Terminal
from tests.support import QTOP

_SETTLED_S, _WATCHED_S = 5, 21
_WORKERS = 20


def fleet(sandbox, rounds):
    sandbox.configure(
        contexts=_contexts(sandbox), notify={"hook": {"url": "json://127.0.0.1:1", "after": "1h"}}
    )
    with Terminal(sandbox, QTOP, "--all") as console:
        console.seconds_until("50 targets")
        yield from _cost("Fleet console, 50 targets", console.process)
        keys_ms = [console.seconds_to_paint("j") * 1000 for _ in range(30)]
    yield Row("… key to paint", "ms", [median(keys_ms)], at_most=10)
    watching = sandbox.start(QTOP, "watch", "--all")
    yield from _cost("`qtop watch`, 50 targets", watching)
    kill(watching)
    checks = {"qtop": ["--all"], "its slowest target": ["--target", "@rq0"]}
    samples = interleaved(rounds, {name: partial(_check_ms, sandbox, each) for name, each in checks.items()})
    yield Row("`qtop check --all`, 50 targets", "ms", *samples.of(float), times_worse=1.5)


def _contexts(sandbox):
    contexts, server, token_file = {}, sandbox.new_redis(), sandbox.folder / "token"
    for number in range(30):
        store = sandbox.new_store()
        sandbox.output(QTOP, "queue", "sleep 0", "--target", store)
        seeding.add_workers(store, _WORKERS)
        contexts[f"store{number}"] = {"target": store}
    token_file.write_text(TOKEN)
    served = str(sandbox.serve(store)[1].base_url)
    for number in range(10):
        database = SimpleNamespace(url=f"redis://127.0.0.1:{server.port}/{number}")
        seeding.add_rq_workers(database, _WORKERS)
        contexts[f"rq{number}"] = {"target": database.url}
        contexts[f"http{number}"] = {"target": served, "token_file": str(token_file)}
    return contexts


def _cost(work, process):
    time.sleep(_SETTLED_S)
    yield Row(f"{work}: CPU", "%", [cpu_percent(process.pid, _WATCHED_S)], at_most=10)
    yield Row("… memory", "MB", [memory_mb(process.pid)], at_most=150)


def _check_ms(sandbox, choice):
    return sandbox.meter(QTOP, "check", *choice, statuses=(0, 1, 2, 3))["seconds"] * 1000
