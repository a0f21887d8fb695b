"""A real Sidekiq on a test's Redis, and a way to write what other releases would."""

import json
import os
import subprocess
import time
from pathlib import Path

from tests.support import eventually, program

_JOBS = str(Path(__file__).with_name("sidekiq_jobs.rb"))


class Sidekiq:
    def __init__(self, server):
        self.client, self.target = server.client, f"sidekiq+{server.url}"
        self._program, self._environment = program("sidekiq"), os.environ | {"REDIS_URL": server.url}
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        for process in self._processes:
            process.kill()
            process.wait()

    def ruby(self, code):
        """The value of some Ruby, which has the jobs and Sidekiq's API."""
        command = [program("ruby"), "-W0", "-r", _JOBS, "-e", f"puts JSON.generate(begin; {code}; end)"]
        return json.loads(subprocess.check_output(command, env=self._environment).splitlines()[-1])

    def start(self, *queues, threads=2):
        """The process and its identity."""
        command = [self._program, "-r", _JOBS, "-c", str(threads), *(f"-q{each}" for each in queues)]
        process = subprocess.Popen(
            command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self._processes.append(process)
        listed = lambda: [each for each in self.client.smembers("processes") if f":{process.pid}:" in each]  # noqa: E731
        return process, eventually(listed, 60)[0]

    def ran(self):
        return [json.loads(each) for each in self.client.lrange("ran", 0, -1)]


def payload(jid="a", queue="mail", age_s=0, **fields):
    at = time.time() - age_s
    job = {"class": "Note", "args": [], "jid": jid, "queue": queue, "retry": True}
    return json.dumps(job | {"created_at": at, "enqueued_at": at} | fields)


def push(client, queue, *payloads):
    client.sadd("queues", queue)
    client.lpush(f"queue:{queue}", *payloads)


def write_process(client, info, running=(), identity="web1:7:abc", clock_ahead_s=0):
    """As a beat of Sidekiq 6.5 or later does. `running` has each job's queue and age."""
    now = time.time() + clock_ahead_s
    info = {"hostname": "web1", "pid": 7, "started_at": now - 600, "identity": identity} | info
    client.sadd("processes", identity)
    client.hset(
        identity, mapping={"info": json.dumps(info), "busy": len(running), "beat": now, "quiet": "false"}
    )
    client.expire(identity, 60)
    for thread, (queue, age_s) in enumerate(running):
        work = {"queue": queue, "payload": payload(f"run{thread}", queue), "run_at": int(now - age_s)}
        client.hset(f"{identity}:work", thread, json.dumps(work))
