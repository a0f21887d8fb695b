"""Finds keys by pattern at little cost to a busy server."""

import re
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from os.path import commonprefix

from msgspec import Struct

from qtop.model import Alert
from qtop.sources.support.redis import Redis
from qtop.targets import Target

_KEYS_PER_CALL = 4000  # A few milliseconds of the server's time.
_FIRST_BUDGET_S = 3
_LATER_BUDGETS_S = 0.05, 1  # The least and the most, for one poll.
_SHARE_OF_TIME = 0.025
_LONGEST_PAUSE_S = 30
_QUICK_S = 0.01  # A scan that takes no longer is repeated at every poll.


class KeyPatterns:
    """In each, "*" is any text. `prefix` goes before each, and is literal."""

    def __init__(self, patterns: Sequence[str], prefix: str = "") -> None:
        start, end = _shared_start(patterns), _shared_start([each[::-1] for each in patterns])[::-1]
        self.glob = starting_with(prefix + start) + escaped(end)  # It may fit other keys too.
        self.examples = [prefix + each.replace("*", "x") for each in patterns]
        self._longest_parts = {max(each.split("*"), key=len) for each in patterns}
        endings = "|".join(".*".join(map(re.escape, each.split("*"))) for each in patterns)
        self._regex = re.compile(f"{re.escape(prefix)}(?:{endings})", re.S)

    def among(self, keys: Collection[str]) -> list[str]:
        # Looking for the parts first is many times quicker, which tells on a million keys.
        for_parts = "".join(keys)
        if parts := [part for part in self._longest_parts if part in for_parts]:
            likely = dict.fromkeys(key for part in parts for key in keys if part in key)
            return list(filter(self._regex.fullmatch, likely))
        return []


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
                self._go_on(later_s if self._took_s or self.is_complete else _FIRST_BUDGET_S)
            self._asked_at = now
            return self._known | self._found

    def alerts(self) -> list[Alert]:
        """For a source that finds its queues only by scanning, and so cannot yet vouch for them all."""
        message = "still scanning Redis for queues, so some may be missing"
        return [] if self.is_complete else [Alert("store", "warning", None, message)]

    def _go_on(self, budget_s: float) -> None:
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


def escaped(text: str) -> str:
    """A Redis pattern that fits only this text."""
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)


def starting_with(text: str) -> str:
    return f"{escaped(text)}*"


def starting_with_any(starts: Collection[str]) -> str:
    """Redis patterns have no alternatives, so this fits some other keys too."""
    classes = ("".join(map(re.escape, sorted(set(place)))) for place in zip(*starts, strict=False))
    return "".join(f"[{each}]" for each in takewhile(str.isascii, classes)) + "*"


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
