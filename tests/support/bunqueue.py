"""A real bunqueue server on loopback, and workers from its own SDK."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support import eventually, free_port, program
from tests.support.installing import installed

TOKEN = "bunqueue-test-token"

_WORKER = """
import { Worker } from "bunqueue/client";

const { QUEUE, TCP_PORT, AUTH_TOKENS } = process.env;
const connection = { host: "127.0.0.1", port: Number(TCP_PORT), token: AUTH_TOKENS };
new Worker(QUEUE, async (job) => {
  if (job.data.fail) throw new Error(job.data.fail);
  await Bun.sleep(job.data.sleep ?? 0);
}, { connection, heartbeatInterval: 100 });
"""


class Bunqueue:
    """Settings are the server's environment variables."""

    def __init__(self, folder, **settings):
        manifest = Path(__file__).with_name("bunqueue_npm") / "package.json"
        command = [program("npm"), "install", "--no-package-lock", "--no-audit", "--no-fund"]
        self._home = installed(
            "bunqueue", command, {"package.json": manifest.read_text(), "worker.js": _WORKER}
        )
        self.url = f"http://127.0.0.1:{free_port()}"
        self._environment = os.environ | {
            "HOST": "127.0.0.1",
            "TCP_PORT": str(free_port()),
            "HTTP_PORT": self.url.rpartition(":")[2],
            "AUTH_TOKENS": TOKEN,
            "BUNQUEUE_DATA_PATH": str(folder / "bunqueue.db"),
            **{name: str(value) for name, value in settings.items()},
        }
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False
        )
        self._workers = []
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        for process in (*self._workers, self._server):
            process.kill()
            process.wait()
        self.http.close()

    def start(self):
        self._server = self._bun("node_modules/bunqueue/dist/cli/index.js", "start")
        eventually(self._is_up, what="bunqueue to start")

    def stop(self):
        self._server.terminate()
        self._server.wait()

    def start_worker(self, queue):
        before = len(self.workers())
        self._workers.append(self._bun("worker.js", QUEUE=queue))
        eventually(lambda: len(self.workers()) > before, what="the worker to register")
        return self._workers[-1]

    def push_many(self, queue, count, data=None, **options):
        jobs = [{"data": data or {}, **options}] * count
        return self.post(f"/queues/{queue}/jobs/bulk", jobs=jobs)["ids"]

    def workers(self):
        return self.get("/workers")["data"]["workers"]

    def counts(self, queue):
        return self.get(f"/queues/{queue}/counts")["counts"]

    def push(self, queue, data=None, **options):
        return self.post(f"/queues/{queue}/jobs", data=data or {}, **options)["id"]

    def push_dead(self, queue, error, data=None, **options):
        """The queue must have nothing else waiting."""
        job_id = self.push(queue, data, maxAttempts=1, **options)
        assert self.get(f"/queues/{queue}/jobs")["job"]["id"] == job_id
        assert self.post(f"/jobs/{job_id}/fail", error=error)["ok"]
        return job_id

    def get(self, path):
        return self.http.get(path).json()

    def post(self, path, /, **body):
        return self.http.post(path, json=body).json()

    def _is_up(self):
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").is_success

    def _bun(self, *arguments, **environment):
        return subprocess.Popen(
            [self._home / "node_modules/.bin/bun", *arguments],
            cwd=self._home,
            env=self._environment | environment,
            stdout=subprocess.DEVNULL,
        )
