"""A real Dramatiq on a test's Redis, in processes of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.redis_server import pip_installed

DRAMATIQ_VERSIONS = ["2.2.1", "1.17.1"]
HEARTBEATS = "dramatiq:__heartbeats__"
# -P, or this file would be imported in Dramatiq's place.
_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("dramatiq_actors.py"))]


class Dramatiq:
    def __init__(self, server, version=DRAMATIQ_VERSIONS[0]):
        self.client, self.target = server.client, f"dramatiq+{server.url}"
        packages = str(pip_installed(f"dramatiq=={version}"))
        self._environment = os.environ | {"REDIS_URL": server.url, "PYTHONPATH": packages}
        self._workers = []

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        for worker in self._workers:
            worker.kill()
            worker.communicate()

    def python(self, code):
        """What some Python prints. It has the actors and the broker."""
        return subprocess.check_output(_COMMAND, input=code, text=True, env=self._environment)

    def start(self, *queues):
        """The process and its id."""
        worker = subprocess.Popen(
            [*_COMMAND, *queues],
            env=self._environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._workers.append(worker)
        return worker, worker.stdout.readline().strip()

    def silence_all(self, seconds):
        for each in self.client.zrange(HEARTBEATS, 0, -1):
            self.client.zincrby(HEARTBEATS, -1000 * seconds, each)

    def ran(self):
        return [json.loads(each) for each in self.client.lrange("ran", 0, -1)]
