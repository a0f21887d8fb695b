"""Makes incidents on RQ, one after another. Each `qtop watch` must tell of their starts and ends."""

import json
import time

from benchmarks.chaos import evidence
from benchmarks.sandbox import kill, stop
from tests.support import QTOP

RECEIVERS = {"journal": {"command": ["sh", "-c", 'printf "\\n%s;" "$(cat)" >>"$WATCH.log"'], "after": 2}}
_PATIENCE_S = 360  # Messages may be five minutes apart.


class Paging:
    """One watch lasts, and one is killed. With a state folder each, neither can cover for the other."""

    def __init__(self, sandbox, redis):
        self._sandbox, self._redis = sandbox, redis.client
        self.lasting, self._killed = self._start("lasting"), self._start("killed")
        self.told = 0  # Starts and ends that both have told of.
        self.faults = []
        self._change()

    def kill_watch(self):
        if self._killed.poll() is not None:
            self.faults.append(f"A watch left by itself, with status {self._killed.returncode}.")
        kill(self._killed)
        self._killed = self._start("killed")

    def step(self):
        if not (silent := [name for name in ("lasting", "killed") if not self._has_told(name)]):
            self.told += 1
            self._change()
        elif time.monotonic() > self._changed_at + _PATIENCE_S:
            self.faults.append(f"The {silent[0]} watch never told that {self._queue} is {self._event}.")
            self._changed_at = float("inf")

    def finish(self):
        for watch in (self.lasting, self._killed):
            stop(watch)

    @property
    def _queue(self):
        return f"incident{self.told // 2}"

    @property
    def _event(self):
        return "resolved" if self.told % 2 else "firing"

    def _change(self):
        """A job waits in a queue that has no worker, or is taken away."""
        key, self._changed_at = f"rq:queue:{self._queue}", time.monotonic()
        if self._event == "firing":
            self._redis.rpush(key, "job")
            self._redis.sadd("rq:queues", key)
        else:
            self._redis.delete(key)

    def _has_told(self, name):
        messages = [
            json.loads(" ".join(words)) for words in evidence.read(self._sandbox.folder, name) if words
        ]
        return any(
            alert["queue"] == self._queue
            for message in messages
            if message["event"] == self._event
            for alert in message["alerts"]
        )

    def _start(self, name):
        environment = {"WATCH": name, "XDG_STATE_HOME": str(self._sandbox.folder / "state" / name)}
        return self._sandbox.start(QTOP, "watch", "--all", env=environment)
