"""Finds keys by pattern at little cost to a busy server."""

import threading
import time
from collections.abc import Iterator

from msgspec import Struct

from qtop.model import Alert
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.patterns import KeyPatterns
from qtop.targets import Target

KEYS_PER_CALL = 4000  # A few milliseconds of the server's time.
_FIRST_BUDGET_S = 3
_LATER_BUDGETS_S = 0.05, 1  # The least and the most, for one poll.
_SHARE_OF_TIME = 0.025
_LONGEST_PAUSE_S = 30
_QUICK_S = 0.01  # A scan that takes no longer is repeated at every poll.


class DetectionScan(Struct):
    """The keys that detection found, so that the source need not scan for them again."""

    starts: tuple[str, ...]  # It looked at every key that has one of these,
    patterns: KeyPatterns  # and kept those that fit.
    keys: set[str] = set()
    cursor: str = "0"
    took_s: float = 0

    @property
    def is_complete(self) -> bool:
        return self.cursor == "0"

    def covers(self, wanted: KeyPatterns) -> bool:
        return all(key.startswith(self.starts) and self.patterns.among([key]) for key in wanted.examples)


class DetectedTarget(Target, frozen=True, kw_only=True):
    scan: DetectionScan
    scanned_address: str  # A source may derive a target for another place from this one.


def detection_scan(redis: Redis) -> DetectionScan | None:
    target = redis.target
    if isinstance(target, DetectedTarget) and target.scanned_address == target.address:
        return target.scan
    return None


class KeyScan:
    """The keys that fit some `KeyPatterns`, kept up to date. Safe across threads."""

    def __init__(self, redis: Redis, *patterns: str, prefix: str = "") -> None:
        self.is_complete = False  # Whether it has been through the whole database yet.
        self._redis, self._lock = redis, threading.Lock()
        self._wanted = KeyPatterns(patterns, prefix)
        self._known: set[str] = set()  # By the last whole scan,
        self._found: set[str] = set()  # and by the one under way.
        self._cursor, self._took_s, self._next_at, self._asked_at = "0", 0.0, 0.0, time.monotonic()
        if (scan := detection_scan(redis)) and scan.covers(self._wanted):
            self._found, self._cursor = set(self._wanted.among(scan.keys)), scan.cursor
            self._count_time(scan.took_s)

    def keys(self) -> set[str]:
        """Some may have gone since they were found."""
        with self._lock:
            if (now := time.monotonic()) >= self._next_at:
                least_s, most_s = _LATER_BUDGETS_S
                later_s = min(most_s, max(least_s, (now - self._asked_at) * _SHARE_OF_TIME))
                self._continue(later_s if self._took_s or self.is_complete else _FIRST_BUDGET_S)
            self._asked_at = now
            return self._known | self._found

    def alerts(self) -> list[Alert]:
        """For a source that finds its queues only by scanning, until its first scan is complete."""
        message = "still scanning Redis for queues, so some may be missing"
        return [] if self.is_complete else [Alert("store", "warning", None, message)]

    def _continue(self, budget_s: float) -> None:
        began = time.monotonic()
        for cursor, keys in scan_pages(self._redis, self._wanted.glob, self._cursor):
            self._cursor = cursor
            self._found.update(self._wanted.among(keys))
            if time.monotonic() > began + budget_s:
                break
        self._count_time(time.monotonic() - began)

    def _count_time(self, took_s: float) -> None:
        self._took_s += took_s
        if self._cursor == "0":
            pause_s = min(self._took_s / _SHARE_OF_TIME, _LONGEST_PAUSE_S) if self._took_s > _QUICK_S else 0
            self._next_at = time.monotonic() + pause_s
            self._known, self._found, self._took_s, self.is_complete = self._found, set(), 0, True


def scan_pages(redis: Redis, glob: str, cursor: str = "0") -> Iterator[tuple[str, list[str]]]:
    """Each with the cursor that follows it."""
    while True:
        [(cursor, keys)] = redis.run([("SCAN", cursor, "MATCH", glob, "COUNT", KEYS_PER_CALL)])
        yield cursor, keys
        if cursor == "0":
            return
