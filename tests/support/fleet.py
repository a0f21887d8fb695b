"""Real supervisors and workers on one store, with short timeouts."""

import os
import runpy
import signal
import subprocess
from collections import Counter
from contextlib import chdir, suppress
from types import SimpleNamespace

import psutil
import tomli_w

from qtop import Engine
from qtop.config import load_settings
from qtop.model import STATES, JobFilter
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from tests.support import QTOP, ROOT, eventually
from tests.support.tasks import define

APP = "tests.support.tasks:engine"
QUICK = {"heartbeat": 0.25, "stale_after": 1.5, "orphan_after": 2, "retry_delay": 0.1, "workers": 1}


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def shell(script, **options):
    """A command task's settings."""
    return {"command": ["sh", "-c", script, "sh"], **options}


class Fleet:
    def __init__(self, target, folder, monkeypatch):
        self.target, self.folder = target, folder
        self.supervisors, self._shops = [], []
        self.monitor = self.engine = None
        (folder / "journal").touch()
        monkeypatch.setenv("QTOP_TARGET", target)
        monkeypatch.setenv("JOURNAL", str(folder / "journal"))
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        self.configure()

    def configure(self, tasks=None, alerts=None, **engine):
        table = {"engine": {"app": APP, **QUICK, **engine}, "tasks": tasks or {}, "alerts": alerts or {}}
        (self.folder / "home/config.toml").write_text(tomli_w.dumps(table))
        self._disconnect()
        self.engine = define(Engine())
        self.engine.store.database.create()
        self.tasks = SimpleNamespace(**self.engine.tasks)
        settings = load_settings()
        self.monitor = Monitor(resolve_target(None, settings), settings)

    def work(self, *arguments, name="worker", wait=True, prefix=(), env=None, **options):
        with (self.folder / f"{name}.log").open("a") as log:
            command = [*prefix, QTOP, "work", "--name", name, *map(str, arguments)]
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, env=os.environ | (env or {}), **options
            )
        self.supervisors.append(process)
        if wait:
            eventually(lambda: self._is_ready(name, process), what=f"supervisor {name}")
        return process

    def deploy(self, code, path="shop.py"):
        """Writes an app whose `engine` is on this store."""
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"from qtop import Engine\nengine = Engine()\n{code}\n")

    def import_shop(self, name="shop"):
        """The deployed app's globals, as a producer has them."""
        with chdir(self.folder):
            shop = SimpleNamespace(**runpy.run_path(f"{name.replace('.', '/')}.py", run_name=name))
        self._shops.append(shop)
        return shop

    def log(self, name="worker"):
        return (self.folder / f"{name}.log").read_text()

    def poll(self):
        return self.monitor.poll()

    def workers(self, name=""):
        return [worker for worker in self.poll().workers if worker.name.startswith(name)]

    def queue(self, name="default"):
        return next(queue for queue in self.poll().queues if queue.name == name)

    def job(self, job_id):
        return self.monitor.job(str(job_id))

    def jobs(self, *states):
        return self.monitor.jobs(JobFilter(states), 10**6).jobs

    def events(self):
        """Newest first, without the alerts, which a supervisor may log at any moment."""
        return [each for each in self.monitor.past.events() if each.action not in ("alert", "resolved")]

    def counts(self):
        queues = self.poll().queues
        return +Counter({state: sum(getattr(queue, state) for queue in queues) for state in STATES})

    def act(self, action, *ids):
        return self.monitor.perform(self.monitor.plan(action, [str(each) for each in ids]))

    def until(self, job_id, state, timeout=20):
        eventually(lambda: self.job(job_id).state == state, timeout, what=f"job {job_id} to be {state}")
        return self.job(job_id)

    def until_counts(self, timeout=30, **wanted):
        eventually(lambda: self.counts() == wanted, timeout, what=wanted)

    def journal(self, kind=None):
        """Each line's words; or with `kind`, the name and value of each line of that kind."""
        lines = [line.split(" ", 2) for line in (self.folder / "journal").read_text().splitlines()]
        return [tuple(words[1:] if kind else words) for words in lines if kind in (None, words[0])]

    def starts(self, name):
        return [int(pid) for started, pid in self.journal("start") if started == name]

    def started(self, name):
        """The process id of its worker."""
        return eventually(lambda: self.starts(name), what=f"{name} to start")[-1]

    def open(self, gate):
        (self.folder / gate).touch()

    @staticmethod
    def family(supervisor):
        return [supervisor.pid, *(child.pid for child in psutil.Process(supervisor.pid).children(True))]

    def freeze(self, supervisor):
        """Stops it with all its processes, but never in a write, which would stop everyone else too."""
        pids = self.family(supervisor)

        def stop(_):
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            eventually(lambda: psutil.Process(supervisor.pid).status() == psutil.STATUS_STOPPED)

        self.engine.store.database.write(stop, durable=False)
        return lambda: [os.kill(pid, signal.SIGCONT) for pid in pids]

    def close(self):
        for process in self.supervisors:
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for pid in self.family(process):
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
            process.wait()
        self._disconnect()

    def _is_ready(self, name, process):
        assert process.poll() is None, self.log(name)
        pids = {worker.pid for worker in self.workers(name)}
        return pids and not pids.isdisjoint(self.family(process))

    def _disconnect(self):
        for connected in (self.engine, self.monitor, *(shop.engine for shop in self._shops)):
            if connected:
                connected.close()
