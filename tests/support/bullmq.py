"""Real releases of BullMQ and Bull from npm, each driven in a process of its own."""

import json
import os
import subprocess
import time
from pathlib import Path

from tests.support import program
from tests.support.installing import installed

_PACKAGES = {
    "bullmq6": "npm:bullmq@6.9.0",
    "bullmq5": "npm:bullmq@5.81.6",
    "bullmq4": "npm:bullmq@4.18.3",
    "bull": "4.16.5",
}
RELEASES = list(_PACKAGES)


def target_of(server):
    return f"bullmq+{server.url}"


class Bull:
    """Its methods are the functions of bullmq_driver.js."""

    def __init__(self, server, release="bullmq6", prefix="bull"):
        manifest = json.dumps({"private": True, "dependencies": _PACKAGES | {"ioredis": "6.2.0"}})
        options = ["--no-package-lock", "--no-audit", "--no-fund", "--omit=optional"]
        home = installed("bullmq", [program("npm"), "install", *options], {"package.json": manifest})
        self.process = subprocess.Popen(
            [
                program("node"),
                Path(__file__).with_name("bullmq_driver.js"),
                release,
                str(server.port),
                prefix,
            ],
            env=os.environ | {"NODE_PATH": str(home / "node_modules")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()

    def __getattr__(self, function):
        def call(*arguments):
            print(json.dumps([function, *arguments]), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline())

        return call


def age(server, job_id, field, seconds):
    server.client.hset(f"bull:{job_id}", field, int((time.time() - seconds) * 1000))


def with_pending(server, count):
    """For the contract: a target whose queue "mail" holds jobs for "item0", "item1" and so on."""
    with Bull(server) as bull:
        for number in range(count):
            bull.add("mail", {"for": f"item{number}"})
    return target_of(server)
