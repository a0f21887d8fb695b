"""What a thousand schedules cost while they wait, and how soon a job starts after its tick."""

import time

from benchmarks.gauges import cpu_percent
from benchmarks.report import Row
from benchmarks.sandbox import STORES, monitor_of, stop
from qtop.model import JobFilter
from qtop.times import epoch_s
from tests.support import QTOP, eventually

_SCHEDULES = 1000
_IDLE_S = 60  # Long enough to hold every periodic duty, and a tick.


def schedules(sandbox, rounds):
    yearly = {
        f"t{n}": {"command": ["true"], "cron": f"{n % 60} {n % 24} 29 2 *"} for n in range(_SCHEDULES - 1)
    }
    sandbox.configure(tasks=yearly | {"minutely": {"command": ["date", "+%s.%N"], "cron": "* * * * *"}})
    for kind, label in STORES.items():
        store = sandbox.new_store(kind)
        supervisor = sandbox.start(QTOP, "work", "--target", store)
        time.sleep(5)  # Start-up, and the first rounds of maintenance.
        idle = [cpu_percent(supervisor.pid, _IDLE_S)]
        yield Row(f"{label}: CPU of an idle supervisor with 1,000 schedules", "%", idle, at_most=0.5)
        with monitor_of(store) as monitor:
            ran = eventually(lambda: monitor.jobs(JobFilter(("processed",))).jobs, 70, pause_s=1)
            delays_ms = [(float(monitor.job(str(job.id)).output) - epoch_s(job.due_at)) * 1000 for job in ran]
        yield Row("… from a tick to its command's start", "ms", delays_ms, at_most=100)
        stop(supervisor)
