"""Kills producers, workers, supervisors and PostgreSQL while jobs flow, and then looks for what was lost."""

from benchmarks.chaos.audit import audit
from benchmarks.chaos.fleet import COMMAND_TASKS, ENGINE_SETTINGS, Fleet
from benchmarks.sandbox import Sandbox

_VICTIMS = ("producer", "worker", "worker", "supervisor")
_SMALLEST_ORDER = 20


def crash_run(store, jobs, kills, seed, concurrency=1):
    with Sandbox() as sandbox:
        sandbox.configure(engine=ENGINE_SETTINGS | {"keep_processed": "24h"}, tasks=COMMAND_TASKS)
        supervisors = dict.fromkeys(("east", "west"), ("--concurrency", concurrency))
        fleet = Fleet(sandbox, sandbox.new_store(store), seed, supervisors)
        victims, kinds = [], _VICTIMS * 2 + (("server",) if store == "postgres" else ())
        while (kills_left := kills - fleet.kills.total()) > 0 or fleet.added < jobs:
            victims = victims or fleet.chance.sample(kinds, len(kinds))
            order = max(_SMALLEST_ORDER, (jobs - fleet.added) // max(1, kills_left))
            fleet.produce(order, victims.pop())
        fleet.finish()
        return audit(fleet, keeps_every_job=True)
