"""Runs everything at once under a light load, and watches for whatever keeps growing."""

import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from benchmarks.chaos.audit import audit
from benchmarks.chaos.fleet import COMMAND_TASKS, ENGINE_SETTINGS, Fleet
from benchmarks.report import markdown_table
from benchmarks.sandbox import TOKEN, Sandbox, is_postgres, stop
from benchmarks.terminal import Terminal
from tests.support import QTOP
from tests.support.postgres import Postgres

_SHORT_LIVES = {"lifetime": 20, "keep_processed": 10, "drop_after": 10, "vacuum_every": 60}
_JOBS_A_SECOND = 100
_SECONDS_BETWEEN_KILLS = 5
_SECONDS_ON_A_SCREEN = 7
_ROUTES = ("/metrics", "/workers", "/queue/status", "/api/v1/jobs", "/api/v1/failures")
_PERIODS = 5
# A gauge has levelled off if its last period is within this share, or these few units, of the middle one.
_TOLERATED_SHARE = 0.05
_TOLERATED_UNITS = 1


def soak(store, minutes, seed):
    """Returns the table of gauges and the audit, which has a fault for each gauge that grows."""
    with Sandbox() as sandbox:
        sandbox.configure(engine=ENGINE_SETTINGS | _SHORT_LIVES, tasks=COMMAND_TASKS)
        fleet = Fleet(sandbox, sandbox.new_store(store), seed)
        with ExitStack() as watchers:
            samples = _run(fleet, watchers, minutes * 60)
        fleet.finish()
        verdict = audit(fleet, keeps_every_job=False)
    rows = []
    for gauge, values in samples.items():
        step = len(values) / _PERIODS
        periods = [median(values[int(n * step) : int((n + 1) * step)]) for n in range(_PERIODS)]
        middle = periods[_PERIODS // 2]
        is_level = periods[-1] - middle <= max(_TOLERATED_SHARE * middle, _TOLERATED_UNITS)
        rows.append(
            [gauge, *(f"{value:.1f}" for value in (*periods, max(values))), "yes" if is_level else "NO"]
        )
        if not is_level:
            verdict.faults.append(f"{gauge} is still growing.")
    ends = [f"To {minutes * (n + 1) / _PERIODS:g} min" for n in range(_PERIODS)]
    return markdown_table(["Median of", *ends, "Peak", "Levels off"], rows), verdict


def _run(fleet, stack, seconds):
    sandbox, samples = fleet.sandbox, defaultdict(list)
    server, client = sandbox.serve(fleet.target)
    stack.callback(stop, server)
    consoles = {
        name: stack.enter_context(
            Terminal(sandbox, QTOP, target, "--interval", 500, env={"QTOP_TOKEN": TOKEN})
        )
        for name, target in (
            ("Console on the store", fleet.target),
            ("Console on the server", str(client.base_url)),
        )
    }
    for console in consoles.values():
        console.seconds_until("Live")
    # These are never killed, or a leak in them would never show.
    lasting = {name: console.process for name, console in consoles.items()}
    lasting |= {"Server": server, "Producer": fleet.producers[0], "Supervisor": fleet.supervisors["east"]}
    fleet.spared = set(lasting.values())
    began = time.monotonic()
    for second in range(1, seconds + 1):
        victim = fleet.chance.choice(("producer", "worker", "supervisor"))
        fleet.produce(_JOBS_A_SECOND, None if second % _SECONDS_BETWEEN_KILLS else victim)
        client.get(_ROUTES[second % len(_ROUTES)]).raise_for_status()
        if second % _SECONDS_ON_A_SCREEN == 0:
            for console in consoles.values():
                console.seconds_to_paint("\t")
        for gauge, value in (*_process_gauges(lasting), *_store_gauges(fleet.target)):
            samples[gauge].append(value)
        time.sleep(max(0, began + second - time.monotonic()))
    return samples


def _process_gauges(processes):
    for name, each in processes.items():
        if each.poll() is not None:
            raise RuntimeError(f"{name} left by itself, with status {each.returncode}.")
        process = psutil.Process(each.pid)
        yield f"{name}: memory, MB", process.memory_info().rss / 1e6
        yield f"{name}: open files", process.num_fds()
        yield f"{name}: threads", process.num_threads()


def _store_gauges(target):
    if is_postgres(target):
        sql = "SELECT pg_database_size(current_database()), (SELECT count(*) FROM pg_stat_activity)"
        ((size, sessions),) = Postgres.sql(target, sql)
        return [("Store, MB", size / 1e6), ("Sessions", sessions)]
    return [
        (f"{name}, MB", Path(target + end).stat().st_size / 1e6)
        for name, end in (("Store", ""), ("WAL", "-wal"))
    ]
