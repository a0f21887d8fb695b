"""Real Celery workers and a producer, in processes of their own; and messages as Celery writes them."""

import json
import os
import signal
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from tests.support import eventually
from tests.support.installing import installed

SEPARATOR = "\x06\x16"
RELEASE = ("celery==5.7.0", "kombu==5.7.0")


class CeleryApp:
    def __init__(self, server, db=0, packages=RELEASE, **settings):
        self.url = f"redis://127.0.0.1:{server.port}/{db}"
        self.target = f"celery+{self.url}"
        folder = installed("celery", [sys.executable, "-m", "pip", "install", "--target", ".", *packages])
        self._server, self._processes, self._producer = server, [], None
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parent)]),
            "SHOP_SETTINGS": json.dumps({"broker_url": self.url, **settings}),
            "C_FORCE_ROOT": "1",
        }

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        for process in self._processes:
            self.kill(process)
        if self._producer:
            self._producer.stdin.close()
            self._producer.stdout.close()

    def send(self, task, *args, count=1, **options):
        """Their ids."""
        self._producer = self._producer or self._start(
            "celery_tasks", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        print(json.dumps([task, [args] * count, options], default=str), file=self._producer.stdin, flush=True)
        return json.loads(self._producer.stdout.readline())

    def start_worker(self, name, *options):
        """It returns once the worker waits for tasks."""
        waiting = self._waiting()
        worker = self._start(
            *(
                "celery",
                "-q",
                "-A",
                "celery_tasks",
                "worker",
                "-n",
                f"{name}@test",
                "--without-mingle",
                *options,
            ),
            stderr=subprocess.DEVNULL,
        )
        eventually(lambda: self._waiting() - waiting, 60, f"worker {name} to start")
        return worker

    @staticmethod
    def kill(process):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _waiting(self):
        return {each["id"] for each in self._server.client.client_list() if each["cmd"] == "brpop"}

    def _start(self, *module, **streams):
        command = [sys.executable, "-m", *module]
        self._processes.append(subprocess.Popen(command, env=self.environment, process_group=0, **streams))
        return self._processes[-1]


def message(task_id, queue="mail", **headers):
    headers = {
        "id": task_id,
        "task": "shop.touch",
        "argsrepr": "()",
        "kwargsrepr": "{}",
        "retries": 0,
    } | headers
    properties = {
        "delivery_info": {"exchange": "", "routing_key": queue},
        "priority": 0,
        "delivery_tag": str(uuid4()),
    }
    return {"body": "", "content-type": "application/json", "headers": headers, "properties": properties}


def bind(client, queue):
    client.sadd(f"_kombu.binding.{queue}", SEPARATOR.join([queue, "", queue]))


def push(client, queue, *messages):
    bind(client, queue)
    client.lpush(queue, *map(json.dumps, messages))


def push_items(client, queue, count):
    push(client, queue, *(message(f"id{n}", queue, argsrepr=f"('item{n}',)") for n in range(count)))


def hold(client, held, fetched_at):
    """As a worker does with the messages that it fetches."""
    entries = {each["headers"]["id"]: [each, *each["properties"]["delivery_info"].values()] for each in held}
    client.hset("unacked", mapping={tag: json.dumps(entry) for tag, entry in entries.items()})
    client.zadd("unacked_index", dict.fromkeys(entries, fetched_at))


def envelope(body, **headers):
    """An event or a reply."""
    return json.dumps({"body": b64encode(json.dumps(body).encode()).decode(), "headers": headers})
