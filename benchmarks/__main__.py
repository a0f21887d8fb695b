"""python -m benchmarks [SUITE...] | wide [GROUP...] | crash | soak"""

import argparse
import signal
import sys

from benchmarks.chaos.crash import crash_run
from benchmarks.chaos.soak import soak
from benchmarks.sandbox import STORES


def run_crash(options):
    verdict = crash_run(options.store, options.jobs, options.kills, options.seed)
    print(verdict)
    return bool(verdict.faults)


def run_soak(options):
    gauges, verdict = soak(options.store, options.minutes, options.seed)
    print(gauges, verdict, sep="\n\n")
    return bool(verdict.faults)


def parser():
    root = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = root.add_subparsers(required=True)

    def command(name, run, summary):
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    crash = command("crash", run_crash, "Kill processes at random, and check that no job is lost.")
    crash.add_argument("--jobs", type=int, default=100_000)
    crash.add_argument("--kills", type=int, default=500)
    soaking = command("soak", run_soak, "Run everything for a long time, and check that nothing grows.")
    soaking.add_argument("--minutes", type=float, default=30)
    for chaotic in (crash, soaking):
        chaotic.add_argument("--store", choices=STORES, default="sqlite")
        chaotic.add_argument("--seed", type=int, default=1)
    return root


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up.
    options = parser().parse_args()
    sys.exit(options.run(options))
