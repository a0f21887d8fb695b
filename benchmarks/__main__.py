"""python -m benchmarks [compare] [SUITE...] | wide [GROUP...] | crash | soak"""

import argparse
import signal
import sys

from benchmarks import machine
from benchmarks.chaos.crash import crash_run
from benchmarks.chaos.soak import soak
from benchmarks.report import growth_cells, markdown_row, markdown_table
from benchmarks.sandbox import STORES, Sandbox
from benchmarks.suites import (
    attaching,
    engines,
    fleet,
    history,
    scale,
    schedules,
    unbatched,
    waiting,
    watching,
)
from benchmarks.wide import commands, routes, screens, sources, workloads

SUITES = {
    suite.__name__: suite
    for suite in (
        watching.console,
        watching.snapshot,
        engines.sqlite,
        engines.postgres,
        unbatched.unbatched,
        unbatched.claims,
        waiting.waiting,
        schedules.schedules,
        scale.scale,
        scale.crowded,
        scale.attached,
        history.history,
        attaching.attaching,
        fleet.fleet,
    )
}
GROUPS = {
    group.__name__: group
    for group in (commands.commands, screens.screens, routes.routes, sources.sources, workloads.workloads)
}


def run_compare(options):
    print(f"Medians of {options.rounds} rounds. {machine.description()}\n")
    print(markdown_table(["Work", "qtop", "Beside", "Ratio", "Target", "Met"]), flush=True)
    for name in options.suites or SUITES:
        with Sandbox() as sandbox:
            for row in SUITES[name](sandbox, options.rounds):
                print(markdown_row(row.cells()), flush=True)


def run_wide(options):
    print(f"One run of each, on {STORES[options.store]}. {machine.description()}\n")
    print(
        markdown_table(["Case", *(f"N = {n:,}" for n in options.sizes), "Growth", "Peak memory"]), flush=True
    )
    for name in options.groups or GROUPS:
        costs = []
        for n in options.sizes:
            with Sandbox() as sandbox:
                costs.append(dict(GROUPS[name](sandbox, options.store, n)))
        small, large = costs
        for case in small:
            print(markdown_row([case, *growth_cells(small[case], large[case])]), flush=True)


def run_crash(options):
    verdict = crash_run(options.store, options.jobs, options.kills, options.seed, options.concurrency)
    print(verdict)
    return bool(verdict.faults)


def run_soak(options):
    gauges, verdict = soak(options.store, options.minutes, options.seed)
    print(gauges, verdict, sep="\n\n")
    return bool(verdict.faults)


def parse_arguments():
    root = argparse.ArgumentParser(prog="python -m benchmarks")
    subparsers = root.add_subparsers(required=True)

    def command(name, run, summary):
        added = subparsers.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    compare = command("compare", run_compare, "Measure qtop beside its peers. This is the default.")
    compare.add_argument("suites", nargs="*", type=_one_of(SUITES), help=", ".join(SUITES))
    compare.add_argument("--rounds", type=int, default=5)
    wide = command("wide", run_wide, "Time every command, screen, route and source at two sizes.")
    wide.add_argument("groups", nargs="*", type=_one_of(GROUPS), help=", ".join(GROUPS))
    wide.add_argument("--sizes", nargs=2, type=int, default=(1000, 100_000), metavar="N")
    crash = command("crash", run_crash, "Kill processes at random, and check that no job is lost.")
    crash.add_argument("--jobs", type=int, default=100_000)
    crash.add_argument("--kills", type=int, default=500)
    crash.add_argument("--concurrency", type=int, default=1)
    soaking = command("soak", run_soak, "Run everything for a long time, and check that nothing grows.")
    soaking.add_argument("--minutes", type=int, default=30)
    for chaotic in (crash, soaking):
        chaotic.add_argument("--seed", type=int, default=1)
    for on_either_store in (wide, crash, soaking):
        on_either_store.add_argument("--store", choices=STORES, default="sqlite")
    given = sys.argv[1:]
    names_command = given and given[0] in (*subparsers.choices, "-h", "--help")
    return root.parse_args(given if names_command else ["compare", *given])


def _one_of(names):
    # Before Python 3.12, `choices` refuses an empty list.
    def checked(name):
        if name not in names:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(names)}")
        return name

    return checked


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up.
    options = parse_arguments()
    sys.exit(options.run(options))
