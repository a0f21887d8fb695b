"""A throwaway Redis on loopback, and several releases of RQ to use it."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import redis
import rq

from tests.support import ROOT, eventually, free_port, program
from tests.support.installing import installed

# 1.10 is the oldest that qtop supports. It keeps errors in the job's hash.
RQ_VERSIONS = [rq.VERSION, "2.12.0", "1.16.2", "1.10.1"]


class RedisServer:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.target = f"rq+{self.url}"
        self.client = redis.Redis("127.0.0.1", self.port, decode_responses=True, retry=None)
        self._command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", str(folder), "--save", "", *map(str, options)]
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.stop()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._is_up, what="Redis to start")

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def reader(self, target, keys="*"):
        """The target, for a user who has only what the docs say that watching needs."""
        rules = f"on nopass ~{keys} +@read -keys +time +select"
        self.client.execute_command("ACL", "SETUSER", "reader", *rules.split())
        return target.replace("://", "://reader@")

    def _is_up(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


def pip_installed(requirement):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", ".", requirement]
    return installed(requirement.partition("=")[0], pip)


class Rq:
    """Runs RQ in processes of its own, so that several versions can be tried side by side."""

    def __init__(self, server, version=rq.VERSION, packages=(), **environment):
        paths = [ROOT]
        if version != rq.VERSION:
            paths.append(pip_installed(f"rq=={version}"))
        paths += map(pip_installed, packages)
        self.version = version
        self._url = server.url
        self._environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        self._workers = []

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        for worker in self._workers:
            self.kill(worker)

    def call(self, function):
        """The result of a function of `redis_jobs`."""
        command = [sys.executable, "-m", "tests.support.redis_jobs", self._url, function]
        return json.loads(subprocess.check_output(command, env=self._environment))

    def start_worker(self, name, *queues):
        command = [
            sys.executable,
            "-c",
            "from rq.cli import main; main()",
            "worker",
            "--url",
            self._url,
            "--name",
            name,
            "-q",
            *queues,
        ]
        self._workers.append(subprocess.Popen(command, env=self._environment, stdout=subprocess.DEVNULL))
        return self._workers[-1]

    @staticmethod
    def kill(worker):
        if worker.poll() is None:
            for process in psutil.Process(worker.pid).children(recursive=True):
                process.kill()
            worker.kill()
            worker.wait()
