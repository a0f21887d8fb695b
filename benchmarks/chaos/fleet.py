"""Producers and supervisors on one store. Whichever is killed is started again."""

import itertools
import random
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.chaos import evidence
from benchmarks.sandbox import kill, monitor_of, python_module, stop
from qtop.model import JobFilter
from tests.support import QTOP, eventually

# Losses are noticed soon, and no run of bad luck uses up a job's attempts.
ENGINE_SETTINGS = {
    "workers": 2,
    "heartbeat": 0.25,
    "stale_after": 1,
    "orphan_after": 2,
    "retries": 100,
    "retry_delay": 0.1,
}

# A command under the lock of the task `locked`. Its work is done in a process group of its own, and is slow
# to stop. The kernel's lock on the file shows any overlap.
_SCRIPT = """exec 9>shared.lock; flock -n 9 || printf '\\nshared;' >>overlapped.log
trap 'sleep 0.05; exit 1' TERM
printf '\\n%s;' "$1" >>started.log; sleep 0.01; printf '\\n%s inf;' "$1" >>finished.log"""
COMMAND_TASKS = {
    "script": {
        "command": ["sh", "-c", 'timeout 60 sh -c "$0" sh "$1" && true', _SCRIPT],
        "args": True,
        "lock": "shared",
    }
}
_PRODUCERS = 2
_LONGEST_FUSE_S = 0.03
_PATIENCE_S = 60
_SKIPPED_TICKS = 30


class Fleet:
    def __init__(self, sandbox, target, seed, supervisors, *, has_faults=False):
        """`supervisors` has the arguments of each, by name. With `has_faults`, some jobs fail."""
        self.sandbox, self.target = sandbox, target
        self._arguments, self._has_faults = supervisors, has_faults
        self.added = 0  # At least: a killed producer's last order is not counted.
        self.kills = Counter()
        self.faults = []
        self.spared = set()  # The ids of processes that are never killed.
        self.chance = random.Random(seed)
        self._producer_names = (f"{seed}.{number}" for number in itertools.count())
        self.producers = [self._start_producer() for _ in range(_PRODUCERS)]
        self.supervisors = {name: self._start_supervisor(name) for name in supervisors}

    def produce(self, jobs, victim=None):
        """Order that many jobs. A victim, such as "worker", is killed while they flow."""
        finished = evidence.size(self.sandbox.folder, evidence.FINISHED)
        busy = list(self.producers)
        for producer in busy:
            print(-(-jobs // len(busy)), file=producer.stdin, flush=True)
        if victim:
            time.sleep(self.chance.random() ** 2 * _LONGEST_FUSE_S)
            self.kills[victim] += getattr(self, f"_kill_{victim}")()
        self.added += sum(int(each.stdout.readline()) for each in busy if each in self.producers)
        self._wait_for(
            lambda: evidence.size(self.sandbox.folder, evidence.FINISHED) > finished, "a job to finish"
        )

    def finish(self):
        """Let the workers do what is left, then stop everything in good order."""
        for producer in self.producers:
            producer.stdin.close()
            producer.wait()
        with monitor_of(self.target) as monitor:
            # Skipped, so that no tick of the real clock comes while the supervisors stop.
            for _ in range(_SKIPPED_TICKS):
                self._wait_for(lambda: _skip_a_tick(monitor), "the schedule's next run")
            left = _unfinished(monitor)
            while left:
                self._wait_for(lambda before=left: _unfinished(monitor) < before, f"{left} jobs to be run")
                left = _unfinished(monitor)
        for supervisor in self.supervisors.values():
            stop(supervisor)

    def _wait_for(self, condition, what):
        def check():
            self._replace_supervisors()
            return condition()

        eventually(check, _PATIENCE_S, what)

    def _replace_supervisors(self):
        """As cron would."""
        for name, supervisor in self.supervisors.items():
            if supervisor.poll() is not None:
                # One that starts while the server is down says so and leaves, for cron to try again.
                if supervisor.returncode > 0 and not self.kills["server"]:
                    self.faults.append(f"A supervisor left by itself, with status {supervisor.returncode}.")
                self.supervisors[name] = self._start_supervisor(name)

    def _kill_producer(self):
        producer = self.chance.choice([each for each in self.producers if each.pid not in self.spared])
        kill(producer)
        self.producers.remove(producer)
        self.producers.append(self._start_producer())
        return 1

    def _kill_worker(self):
        workers = [worker for each in self.supervisors.values() for worker in self.workers_at_work(each)]
        with suppress(IndexError, psutil.NoSuchProcess):
            self.chance.choice([each for each in workers if each.pid not in self.spared]).kill()
            return 1
        return 0

    def _kill_supervisor(self):
        busy = [
            each
            for each in self.supervisors.values()
            if each.pid not in self.spared and self.workers_at_work(each)
        ]
        if busy:
            kill(self.chance.choice(busy))
        return int(bool(busy))

    def _kill_server(self):
        self.sandbox.postgres.stop("immediate")
        self.sandbox.postgres.start()
        return 1

    def workers_at_work(self, supervisor):
        """Those that have run a job. To kill one that is still loading would prove little."""
        children = psutil.Process(supervisor.pid).children() if supervisor.poll() is None else []
        return [child for child in children if evidence.has_worked(self.sandbox.folder, child.pid)]

    def _start_producer(self):
        producer = self.sandbox.start(
            *python_module("benchmarks.chaos.producer", next(self._producer_names)),
            *["--faults"] * self._has_faults,
            env={"QTOP_TARGET": self.target},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        producer.stdout.readline()
        return producer

    def _start_supervisor(self, name):
        return self.sandbox.start(
            *(QTOP, "work", "benchmarks.chaos.app", "--name", name, "--target", self.target),
            *self._arguments[name],
        )


def _skip_a_tick(monitor):
    return monitor.perform(monitor.plan("discard", JobFilter(("scheduled",), task="scheduled"))).done


def _unfinished(monitor):
    """Besides the schedule's next run."""
    return sum(q.scheduled + q.pending + q.processing + q.failed for q in monitor.poll().queues) - 1
