"""Runs everything at once under a light load and random kills, and looks for what grows or is lost."""

import itertools
import time
from contextlib import ExitStack

from benchmarks import seeding
from benchmarks.chaos.audit import audit
from benchmarks.chaos.fleet import COMMAND_TASKS, ENGINE_SETTINGS, Fleet
from benchmarks.chaos.growth import Growth
from benchmarks.chaos.paging import RECEIVERS, Paging
from benchmarks.chaos.sql import query, tables
from benchmarks.sandbox import TOKEN, Sandbox, monitor_of, stop
from benchmarks.terminal import Terminal
from qtop.errors import NotFound
from qtop.model import JobFilter
from qtop.stores.history.periods import HOUR, KEPT_S, MINUTE, SHORTEST
from tests.support import QTOP

_SETTINGS = {
    # Slow enough that a busy machine does not pass for a crash.
    **{"heartbeat": 1, "stale_after": 4, "orphan_after": 6},
    **{"workers": 1, "lifetime": 40, "keep_processed": 10, "keep_dead": 10, "drop_after": 10},
    "vacuum_every": 60,
}
_CONCURRENT = ("--concurrency", 8)
_STEADY = ("--lifetime", 86400, "--queues", "default,bulk")  # Failures would get its worker replaced.
_SUPERVISORS = {
    "serial": (),
    "concurrent": _CONCURRENT,
    "steady-serial": _STEADY,
    "steady-concurrent": (*_STEADY, *_CONCURRENT),
    "killed-serial": (),
    "killed-concurrent": _CONCURRENT,
}
_VICTIMS = ("producer", "worker", "supervisor", "watch")
_JOBS_A_SECOND = 60
_KILL_EVERY_S, _KEY_EVERY_S, _SAMPLE_EVERY_S = 6, 2, 3
_AGED_AFTER_S = 30
_SETTLED_S = 140  # Until then, counts are still added to a row of the history.
_ROUTES = ("/metrics", "/workers", "/queue/status", "/api/v1/jobs", "/api/v1/failures")
_STORE_KEYS = ("2", "h", "\x1b", "3", "4", "5", "6", "1")
_FLEET_KEYS = tuple(key for move in ("j", "j", "kk") for key in (*_STORE_KEYS, "0", move))


def soak(store, minutes, seed):
    """Returns what was measured, and the audit, which has a fault for each gauge that grows."""
    with Sandbox() as sandbox:
        settings = {"engine": ENGINE_SETTINGS | _SETTINGS, "tasks": COMMAND_TASKS}
        sandbox.configure(**settings)
        fleet = Fleet(sandbox, sandbox.new_store(store), seed, _SUPERVISORS, has_faults=True)
        with ExitStack() as stack:
            run = _Run(fleet, stack, settings)
            run.until(time.monotonic() + minutes * 60)
        fleet.finish()
        verdict = audit(fleet, keeps_every_job=False)
    table, growing = run.growth.verdict(minutes)
    verdict.faults += run.paging.faults + growing
    checked = f"{run.outputs_read:,} outputs read; {run.paging.told} starts and ends of incidents told"
    return f"{table}\n\n{checked}", verdict


class _Run:
    def __init__(self, fleet, stack, settings):
        self._fleet, sandbox = fleet, fleet.sandbox
        self.outputs_read = 0
        server, self._client = sandbox.serve(fleet.target)
        stack.callback(stop, server)
        redis = sandbox.new_redis()
        seeding.add_rq_workers(redis, 10)
        (sandbox.folder / "token").write_text(TOKEN)
        contexts = {
            "store": {"target": fleet.target},
            "server": {"target": str(self._client.base_url), "token_file": "token"},
            "rq": {"target": redis.target},
        }
        sandbox.configure(**settings, contexts=contexts, notify=RECEIVERS)
        self.paging = Paging(sandbox, redis)
        stack.callback(self.paging.finish)
        console = stack.enter_context(Terminal(sandbox, QTOP, fleet.target))
        fleet_console = stack.enter_context(Terminal(sandbox, QTOP, "--all"))
        console.seconds_until("Live")
        fleet_console.seconds_until("3 targets")
        self._keys = {console: itertools.cycle(_STORE_KEYS), fleet_console: itertools.cycle(_FLEET_KEYS)}
        self._monitor = stack.enter_context(monitor_of(fleet.target))
        # These are never killed, or a leak in them would never show.
        lasting = {
            "Console": console.process,
            "Fleet console": fleet_console.process,
            "Server": server,
            "Watch": self.paging.lasting,
            "Producer": fleet.producers[0],
            "Supervisor, serial": fleet.supervisors["serial"],
            "Supervisor, concurrent": fleet.supervisors["concurrent"],
            "Worker, serial": self._worker_of("steady-serial"),
            "Worker, concurrent": self._worker_of("steady-concurrent"),
        }
        pids = {name: each.pid for name, each in lasting.items()}
        steady = [each.pid for name, each in fleet.supervisors.items() if name.startswith("steady")]
        fleet.spared = {*pids.values(), *steady}
        self.growth = Growth(pids, fleet.target, sandbox.folder / "state")

    def until(self, deadline):
        for second in itertools.count(1):
            if (began := time.monotonic()) >= deadline:
                return
            self._produce(None if second % _KILL_EVERY_S else self._fleet.chance.choice(_VICTIMS))
            self._client.get(_ROUTES[second % len(_ROUTES)]).raise_for_status()
            self.paging.step()
            if second % _KEY_EVERY_S == 0:
                for console, keys in self._keys.items():
                    console.press(next(keys))
            if second % _SAMPLE_EVERY_S == 0:
                self._read_outputs()
                history_files = self._fleet.sandbox.folder.glob("state/**/history/*.db")
                for target in (self._fleet.target, *map(str, history_files)):
                    if "history" in tables(target):  # A file may be only just made.
                        _age_records(target)
                self.growth.sample()
            time.sleep(max(0, began + 1 - time.monotonic()))

    def _produce(self, victim):
        if victim == "watch":
            self.paging.kill_watch()
            self._fleet.kills[victim] += 1
        self._fleet.produce(_JOBS_A_SECOND, None if victim == "watch" else victim)

    def _read_outputs(self):
        for job_id in self._monitor.job_ids(JobFilter(("processed",), task="talks*")):
            try:
                job = self._monitor.job(job_id)
            except NotFound:  # Its time was up.
                continue
            self.outputs_read += 1
            if job.output != f"first {job.args[0]} ***\nlast {job.args[0]}\n":
                self._fleet.faults.append(f"Job {job_id} ({job.task}) has the output {job.output!r}.")

    def _worker_of(self, supervisor):
        """Any other worker of that supervisor is one for commands, which comes and goes."""
        while not (
            found := [
                each
                for each in self._fleet.workers_at_work(self._fleet.supervisors[supervisor])
                if "solo" not in each.cmdline()[-1]
            ]
        ):
            self._fleet.produce(_JOBS_A_SECOND)
        return found[0]


def _age_records(target):
    """The history and the log are kept for longer than any soak. Made that old, they too must level off."""
    now, month = int(time.time()), KEPT_S[HOUR]
    for table, column, kept_s, younger_s, rows in (
        ("history", "at", KEPT_S[SHORTEST], _SETTLED_S + SHORTEST, f"span_s = {SHORTEST}"),
        ("history", "at", KEPT_S[MINUTE], _SETTLED_S + MINUTE, f"span_s = {MINUTE}"),
        ("events", "at", month, _AGED_AFTER_S, "TRUE"),
        ("alerts", "ended_at", month, _AGED_AFTER_S, "TRUE"),
    ):
        query(
            target,
            f"""UPDATE {table} SET {column} = {column} - {kept_s}
            WHERE {rows} AND {column} BETWEEN {now - kept_s // 2} AND {now - younger_s}""",
        )
