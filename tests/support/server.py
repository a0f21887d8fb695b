"""qtop servers for tests: one on a thread over an in-memory source, and the real command."""

import os
import re
import subprocess
import threading
import time

import httpx

from qtop.actions import ACTIONS
from qtop.config import ServerSettings, Settings
from qtop.errors import NotFound
from qtop.model import Capabilities, Event, Job, JobPage, Queue, Receipt, Snapshot, Summary, Worker
from qtop.monitor import Monitor
from qtop.server.access import Tokens
from qtop.server.app import build_app
from qtop.server.listening import Listener
from qtop.sources.base import Source
from qtop.targets import Target, resolve_target
from qtop.text import timestamp
from tests.support import QTOP, eventually

TOKENS = {"full": "full-secret", "read": "read-secret", "enqueue": "enqueue-secret"}


class MemorySource(Source):
    """Records each change that reaches it. Set `fault` to make it fail."""

    name = "the test system"

    def __init__(self):
        self.workers = [Worker("w:1", "mailer", ("mail",), "active", 1, 120, 2, 4.0, 310.0, 1, "app1", 42)]
        self.queues = [Queue("mail", paused=False, pending=7, scheduled=1, processed_total=300)]
        self.all_jobs = [
            Job(id=1, task="send", kwargs={"password": "hunter22"}, queue="mail", state="pending")
        ]
        self.changes = []
        self.polls = 0
        self.fault = None

    def poll(self):
        self.polls += 1
        if self.fault:
            raise self.fault
        workers = self.workers and list(self.workers)
        summary = Summary() if workers is None else Summary.of(workers)
        return Snapshot(
            timestamp=timestamp(time.time()),
            kind="memory",
            summary=summary,
            workers=workers,
            queues=self.queues,
        )

    def capabilities(self):
        abilities = frozenset({"workers", "jobs", "log", "enqueue", "register"})
        return Capabilities(abilities, {name: f"What {name} does." for name in ACTIONS})

    def jobs(self, wanted, limit, cursor):
        found = [job for job in self.all_jobs if not wanted.states or job.state in wanted.states]
        start = int(cursor or 0)
        end = start + limit
        return JobPage(found[start:end], str(end) if end < len(found) else None, len(found))

    def job(self, job_id, *, reveal=False):
        for job in self.all_jobs:
            if str(job.id) == job_id:
                return job
        raise NotFound(f"No job {job_id}.")

    def failures(self):
        return []

    def events(self, limit, wanted):
        return [Event(at=timestamp(0), age_s=1, actor="someone", action="pause", message="Paused mail.")]

    def tasks(self):
        return []

    def enqueue(self, requests):
        self.changes += requests
        return [Receipt(number, "mail", False, True) for number, _ in enumerate(requests, 2)]

    def report_worker(self, report, *, register):
        self.changes.append(report)
        return register or any(worker.id == report.id for worker in self.workers)

    def perform(self, action, ids, actor):
        self.changes.append((action, list(ids), actor))
        if action != "unregister":
            return len(ids) or 1
        before, self.workers = self.workers, [worker for worker in self.workers if worker.id not in ids]
        return len(before) - len(self.workers)


class ThreadServer:
    """The app on a loopback port, with all three tokens in files under `folder`."""

    def __init__(self, folder, source=None, *, target=None, port=0, tls=(), read_only=False):
        self.token_files = {role: str(folder / f"{role}.token") for role in TOKENS}
        for role, token in TOKENS.items():
            (folder / f"{role}.token").write_text(token + "\n")
        settings = Settings(server=ServerSettings(**server_settings(self.token_files)))
        self.source = source or (None if target else MemorySource())
        target = target or Target(kind="memory", address="memory", label="memory", read_only=read_only)
        self.monitor = Monitor(target, settings, self.source)
        app = build_app(self.monitor, Tokens(settings.server).admit)
        self._listener = Listener(app, "127.0.0.1", port, *tls)
        self.url = self._listener.url
        self.port = int(self.url.rpartition(":")[2])
        self._http = httpx.Client(base_url=self.url, verify=False, trust_env=False)
        self._thread = threading.Thread(target=self._listener.run, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self._http.close()
        self._listener.stop()
        self._thread.join()
        self.monitor.close()

    def call(self, method, path, role="full", headers=None, **options):
        credential = {"Authorization": f"Bearer {TOKENS.get(role, role)}"} if role else {}
        return self._http.request(method, path, headers=credential | (headers or {}), **options)

    def attach(self, role="full", url=None, **access):
        return attach(url or self.url, token_file=self.token_files[role], **access)


def server_settings(token_files):
    return {
        "token_file": token_files["full"],
        "read_token_file": token_files["read"],
        "enqueue_token_file": token_files["enqueue"],
        "enqueue_tasks": ["send"],
    }


def attach(address, **access):
    return Monitor(resolve_target(address, Settings(), **access), Settings())


class ServerProcess:
    """The real `qtop serve`, on a port of the system's choosing."""

    def __init__(self, folder, *arguments, env=None):
        self._log = folder / f"serve-{time.monotonic_ns()}.log"
        command = [QTOP, "serve", "--port", "0", *map(str, arguments)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=log, cwd=folder, env=os.environ | (env or {})
            )
        eventually(lambda: "The token is in" in self.said or self.process.poll() is not None)
        assert self.process.poll() is None, self.said
        self.url = re.search(r" on (http\S+)", self.said)[1]

    @property
    def said(self):
        return self._log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.process.terminate()
        self.process.wait()
