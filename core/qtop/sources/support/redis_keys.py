"""Finds keys by pattern at little cost to a busy server."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from os.path import commonprefix

from qtop.model import Alert
from qtop.sources.support.redis import Redis

_KEYS_PER_CALL = 2000  # 1 to 3 ms of the server's time.
_FIRST_BUDGET_S = 3
_LATER_BUDGET_S = 0.05
_SHARE_OF_TIME = 0.01
_QUICK_S = 0.01  # A scan that takes no longer is repeated at every poll.


class KeyScan:
    """In a pattern, "*" is any text. `prefix` goes before each, and is literal. Safe across threads."""

    def __init__(self, redis: Redis, *patterns: str, prefix: str = "") -> None:
        self.is_complete = False  # Whether it has been through the whole database yet.
        self._redis, self._lock = redis, threading.Lock()
        start, end = _shared_start(patterns), _shared_start([each[::-1] for each in patterns])[::-1]
        self._glob = starting_with(prefix + start) + escaped(end)
        endings = "|".join(".*".join(map(re.escape, each.split("*"))) for each in patterns)
        self._wanted = re.compile(f"{re.escape(prefix)}(?:{endings})", re.S)
        self._known: set[str] = set()  # By the last whole scan,
        self._found: set[str] = set()  # and by the one under way.
        self._cursor, self._took_s, self._next_at = "0", 0.0, 0.0

    def keys(self) -> set[str]:
        """Some may have gone since they were found."""
        with self._lock:
            if (began := time.monotonic()) >= self._next_at:
                self._go_on(began, _LATER_BUDGET_S if self._took_s or self.is_complete else _FIRST_BUDGET_S)
            return self._known | self._found

    def alerts(self) -> list[Alert]:
        """For a source that finds its queues only by scanning, and so cannot yet vouch for them all."""
        message = "still scanning Redis for queues, so some may be missing"
        return [] if self.is_complete else [Alert("store", "warning", None, message)]

    def _go_on(self, began: float, budget_s: float) -> None:
        for cursor, keys in scan_pages(self._redis, self._glob, self._cursor):
            self._cursor = cursor
            self._found.update(filter(self._wanted.fullmatch, keys))
            if time.monotonic() > began + budget_s:
                break
        self._took_s += time.monotonic() - began
        if self._cursor == "0":
            self._next_at = began + self._took_s / _SHARE_OF_TIME if self._took_s > _QUICK_S else 0
            self._known, self._found, self._took_s, self.is_complete = self._found, set(), 0, True


def escaped(text: str) -> str:
    """A Redis pattern that fits only this text."""
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)


def starting_with(text: str) -> str:
    return f"{escaped(text)}*"


def scan_pages(redis: Redis, glob: str, cursor: str = "0") -> Iterator[tuple[str, list[str]]]:
    """Each with the cursor that follows it."""
    while True:
        [(cursor, keys)] = redis.run([("SCAN", cursor, "MATCH", glob, "COUNT", _KEYS_PER_CALL)])
        yield cursor, keys
        if cursor == "0":
            return


def _shared_start(patterns: Sequence[str]) -> str:
    """Of their text before any wildcard. One with none gives nothing, so start and end cannot overlap."""
    return commonprefix([each.partition("*")[0] if "*" in each else "" for each in patterns])  # noqa: RUF071
