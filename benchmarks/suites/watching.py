"""The console and `qtop --json` beside `rq info`, on fleets of the same size."""

import json
import sys
import time
from functools import partial
from statistics import median

from benchmarks import peers, seeding
from benchmarks.gauges import cpu_percent, cpu_seconds, memory_mb
from benchmarks.report import Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import python_module
from benchmarks.terminal import Terminal
from tests.support import QTOP

_WORKERS = 10_000
_WATCHED_S = 6
_RESTED_S = 5
_PAUSES = {"paused": "p", "unfocused": "\x1b[O"}
_EMPTY_APP = f"""
from textual.app import App
from textual.widgets import Static

class Empty(App):
    def compose(self):
        yield Static("{seeding.WORKER_PREFIX}")

Empty().run()
"""


def console(sandbox, rounds):
    store, server = _fleets(sandbox, _WORKERS)

    def on_the_store():
        seeding.add_workers(store, _WORKERS)  # Ages under a minute change, and are repainted, at every poll.
        return _watch(sandbox, *_console(store), then=_work_the_keys)

    def on_rq():
        seeding.add_rq_workers(server, _WORKERS)
        return _watch(sandbox, *_console(server.target))

    def empty_app():
        with Terminal(sandbox, sys.executable, "-c", _EMPTY_APP) as terminal:
            return {"first_ms": terminal.seconds_until(seeding.WORKER_PREFIX) * 1000}

    def rq_info():
        command = *_rq_info(server), "-i", 1
        return _watch(sandbox, *command, env=peers.python_environment(), last_in_frame="Updated: ")

    samples = interleaved(
        rounds,
        {"qtop": on_the_store, "RQ source": on_rq, "`rq info`": rq_info, "empty Textual app": empty_app},
    )
    ours, on_redis = samples.only("qtop", "`rq info`"), samples.only("RQ source", "`rq info`")
    yield Row("Console, 10,000 workers: first data", "ms", *ours.of("first_ms"), times_better=5)
    yield Row("… first data", "ms", *samples.only("qtop", "empty Textual app").of("first_ms"), times_worse=2)
    yield Row("… CPU", "%", *ours.of("cpu"), times_better=10)
    yield Row("… to the terminal", "KB/s", *ours.of("kb_per_s"), times_better=50)
    yield Row("… memory", "MB", *ours.of("memory_mb"), at_most=80)
    for work, limit_ms in (("key to paint", 10), ("sort", 50), ("filter", 50)):
        yield Row(f"… {work}", "ms", *samples.only("qtop").of(work), at_most=limit_ms)
    yield Row("Console on RQ, 10,000 workers: first data", "ms", *on_redis.of("first_ms"), times_better=2)
    yield Row("… CPU", "%", *on_redis.of("cpu"), times_better=2)
    for state, keys in _PAUSES.items():
        cpu, commands = _rest(sandbox, store, server, keys)
        yield Row(f"Console while {state}: CPU", "%", [cpu], at_most=0.5)
        yield Row("… commands that Redis receives", "", [commands], at_most=0)


def snapshot(sandbox, rounds):
    for workers, times_better, times_better_on_rq in ((100, 2, 1.5), (_WORKERS, 8, 4)):
        store, server = _fleets(sandbox, workers)
        samples = interleaved(
            rounds * 2,
            {
                "qtop": partial(_json_once, sandbox, store, workers),
                "RQ source": partial(_json_once, sandbox, server.target, workers),
                "`rq info`": partial(_rq_info_once, sandbox, server, workers),
            },
        )
        work = f"`qtop --json`, {workers:,} workers"
        yield Row(work, "ms", *samples.only("qtop", "`rq info`").of(_ms), times_better=times_better)
        on_rq = samples.only("RQ source", "`rq info`").of(_ms)
        yield Row("… on RQ", "ms", *on_rq, times_better=times_better_on_rq)


def _fleets(sandbox, workers):
    store, server = sandbox.new_store(), sandbox.new_redis()
    seeding.add_workers(store, workers)
    seeding.add_rq_workers(server, workers)
    return store, server


def _console(target):
    return QTOP, target, "--interval", 1000


def _rq_info(server):
    return python_module("rq.cli", "info", "--url", server.url)


def _ms(cost):
    return cost["seconds"] * 1000


def _json_once(sandbox, target, workers):
    cost = sandbox.meter(QTOP, target, "--json")
    assert len(json.loads(cost.pop("output"))["workers"]) == workers
    return cost


def _rq_info_once(sandbox, server, workers):
    cost = sandbox.meter(*_rq_info(server), env=peers.python_environment())
    assert cost.pop("output").count(seeding.WORKER_PREFIX) == workers
    return cost


def _watch(sandbox, *command, env=None, last_in_frame="\x1b", then=lambda terminal: {}):
    with Terminal(sandbox, *command, env=env) as terminal:
        first_ms = terminal.seconds_until(seeding.WORKER_PREFIX) * 1000
        terminal.seconds_until(last_in_frame)
        terminal.wait_for_quiet()
        pid, received = terminal.process.pid, terminal.bytes_received
        began, cpu_began = time.monotonic(), cpu_seconds(pid)
        # Whole cycles only, or one that polls seldom would be judged by where the window happened to end.
        time.sleep(_WATCHED_S - 0.5)
        terminal.seconds_to_paint("", showing=last_in_frame)
        seconds = time.monotonic() - began
        return {
            "first_ms": first_ms,
            "cpu": (cpu_seconds(pid) - cpu_began) / seconds * 100,
            "kb_per_s": (terminal.bytes_received - received) / seconds / 1000,
            "memory_mb": memory_mb(pid),
        } | then(terminal)


def _work_the_keys(terminal):
    def median_ms(keys):
        return median(map(terminal.seconds_to_paint, keys)) * 1000

    timings = {"key to paint": median_ms("j" * 9), "sort": median_ms("s" * 7)}
    terminal.seconds_to_paint("/")
    return timings | {"filter": median_ms("r-001")}


def _rest(sandbox, store, server, keys):
    """The CPU of a resting console on the store. Polls are counted on one on RQ, where Redis sees them."""

    def commands():
        return server.client.info("stats")["total_commands_processed"]

    with Terminal(sandbox, *_console(store)) as local, Terminal(sandbox, *_console(server.target)) as on_rq:
        for terminal in (local, on_rq):
            terminal.seconds_until(seeding.WORKER_PREFIX)
            terminal.seconds_to_paint(keys, showing="Paused")
        time.sleep(1)  # A poll that was under way may still end.
        before, own_question = commands(), 1
        return cpu_percent(local.process.pid, _RESTED_S), commands() - before - own_question
