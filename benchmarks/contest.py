"""Puts one contender through one piece of work, and checks that the work was done."""

import json
import subprocess
import threading
from dataclasses import dataclass, field

from benchmarks import peers
from benchmarks.contenders.stopwatch import shared_times
from benchmarks.gauges import peak_memory_mb
from benchmarks.sandbox import Sandbox, python_module, stop
from tests.support import eventually

_PATIENCE_S = 120


@dataclass
class Contender:
    sandbox: Sandbox
    name: str
    address: str
    sync: str = "normal"
    wait_s: float = 0
    concurrency: int = 1
    workers: int = 1
    options: dict = field(default_factory=dict)

    def enqueue(self, how, jobs):
        """`how` is "single" or "bulk"."""
        before = self.waiting()
        result = self._ask(how, jobs)
        self._expect(self.waiting() == before + jobs, "stored")
        return result

    def drain(self, jobs):
        """Add that many jobs, then time a worker through as many."""
        before = self.waiting()
        self._ask("bulk", jobs)
        result = self._result_of(self._start_worker(jobs))
        self._expect(self.waiting() <= before, "recorded as done")
        return result

    def drain_together(self, jobs):
        """By several workers, timed over the second half of the jobs, when all of them have started."""
        self._ends.write_bytes(bytes(8 * jobs))
        self._ask("bulk", jobs)
        ends = shared_times(self._ends)
        workers = self.sandbox.start(*self._command("work"), env=self._environment(jobs))
        eventually(lambda: ends[-1] and all(ends), _PATIENCE_S, "the last job", pause_s=0.2)
        stop(workers)
        self._expect(not self.waiting(), "recorded as done")
        timed = sorted(ends)[jobs // 2 :]
        return {"jobs": len(timed) - 1, "seconds": timed[-1] - timed[0]}

    def wake(self, jobs):
        self._ask("single", 1)
        worker = self._start_worker(jobs + 1)
        self._ask("trickle", jobs)
        return self._result_of(worker)

    def waiting(self):
        return self._ask("waiting", 0)

    @property
    def _ends(self):
        return self.sandbox.folder / "ends"

    def _ask(self, role, jobs):
        return json.loads(self.sandbox.output(*self._command(role), env=self._environment(jobs)))

    def _start_worker(self, jobs):
        worker = self.sandbox.start(
            *self._command("work"), env=self._environment(jobs), stdout=subprocess.PIPE
        )
        deadline = threading.Timer(_PATIENCE_S, worker.kill)
        deadline.start()
        self.sandbox.callback(deadline.cancel)
        self._expect(worker.stdout.readline(), "started")
        return worker

    def _result_of(self, worker):
        self._expect(line := worker.stdout.readline(), "run")
        peak_mb = peak_memory_mb(worker.pid)
        if self.name.startswith("qtop"):  # The others leave by themselves.
            stop(worker)
        worker.wait()
        return json.loads(line) | {"peak_mb": peak_mb}

    def _expect(self, condition, deed):
        if not condition:
            raise RuntimeError(f"{self.name}: not every job was {deed}.")

    def _command(self, role):
        if self.name == "bunqueue":
            return *peers.bunqueue_command(), role
        return python_module("benchmarks.contenders", self.name, role)

    def _environment(self, jobs):
        given = {"BENCH_ADDRESS": self.address, "BENCH_SYNC": self.sync, "BENCH_JOBS": str(jobs)}
        given |= {"BENCH_WAIT_S": str(self.wait_s), "BENCH_CONCURRENCY": str(self.concurrency)}
        given |= {"BENCH_WORKERS": str(self.workers), "BENCH_ENDS": str(self._ends)}
        given |= {"BENCH_OPTIONS": json.dumps(self.options)}
        return given | ({} if self.name.startswith(("qtop", "bunqueue")) else peers.python_environment())


def rate(result):
    return result["jobs"] / result["seconds"]


def cpu_per_100_000(result):
    return result["cpu_s"] / result["jobs"] * 100_000
