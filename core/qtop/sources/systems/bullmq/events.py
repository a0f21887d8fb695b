"""Counts of what BullMQ's event streams record. They include the jobs that retention has removed."""

import threading
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct

from qtop.model import RECENT_S, Activity
from qtop.sources.support.redis import Command, Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.systems.bullmq.keys import Keys

_PAGE = 250
_MOST_AT_FIRST = 2000
_MOST_PER_POLL = 20_000
# What a stream holds by default. One that is as long may have been trimmed.
_USUAL_LENGTH = 10_000


class _Entry(Struct, gc=False):
    id: tuple[int, int]  # Milliseconds on the server's clock, and a serial number.
    event: str | None
    job_id: str | None
    previous_state: str | None

    @property
    def at(self) -> float:
        return self.id[0] / 1000


class _Second(Struct, gc=False):
    at: int
    enqueued: int = 0
    processed: int = 0
    failed: int = 0


class EventCounts(Struct):
    """One queue's events, as far as they have been read."""

    seconds: deque[_Second]
    whole_since: float = 0  # None was missed after this time.
    newest: _Entry | None = None
    last_start_at: float | None = None
    last_end_at: float | None = None
    last_success_at: float | None = None
    # Since qtop began to follow the stream. None after a poll that could not join up with the one before.
    processed_total: int | None = None
    failed_total: int | None = None

    def recent(self, now: float) -> Activity:
        began = max(self.whole_since, now - RECENT_S)
        seconds = [second for second in self.seconds if second.at + 1 > began]
        return Activity(
            round(max(now - began, 0.001), 3),
            enqueued=sum(second.enqueued for second in seconds),
            processed=sum(second.processed for second in seconds),
            failed=sum(second.failed for second in seconds),
        )

    def add(self, entries: list[_Entry], retried: set[tuple[int, int]], *, joins_up: bool) -> None:
        processed = failed = 0
        for entry in entries:
            if not self.seconds or self.seconds[-1].at != int(entry.at):
                self.seconds.append(_Second(int(entry.at)))
            second = self.seconds[-1]
            if entry.event == "added":
                second.enqueued += 1
            elif entry.event == "active":
                self.last_start_at = entry.at
            elif entry.event == "completed":
                second.processed, processed = second.processed + 1, processed + 1
                self.last_end_at = self.last_success_at = entry.at
            elif entry.event == "failed" or entry.id in retried:
                second.failed, failed = second.failed + 1, failed + 1
                if entry.event == "failed":
                    self.last_end_at = entry.at
            self.newest = entry
        self.processed_total = (self.processed_total or 0) + processed if joins_up else None
        self.failed_total = (self.failed_total or 0) + failed if joins_up else None


class Events:
    """Follows each queue's stream, reading at each poll only what is new."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._counted: dict[Keys, EventCounts] = {}
        self._reading = threading.Lock()

    def read(self, queues: Sequence[Keys], now: float) -> dict[str, EventCounts]:
        with self._reading:
            new, unfinished = self._new_entries(queues, now)
            retried = self._retried(new)
            counted = {}
            for keys, entries in new.items():
                joins_up = keys in self._counted and keys not in unfinished
                events = self._counted[keys] if joins_up else EventCounts(deque(maxlen=RECENT_S + 1))
                if keys in unfinished:
                    events.whole_since = entries[0].at
                events.add(entries, retried[keys], joins_up=joins_up)
                counted[keys] = events
            self._counted = counted
            return {keys.queue: events for keys, events in counted.items()}

    def _new_entries(self, queues: Sequence[Keys], now: float) -> tuple[dict[Keys, list[_Entry]], set[Keys]]:
        """Oldest first, and the queues that have more than were read."""
        found: dict[Keys, list[_Entry]] = {keys: [] for keys in queues}
        unfinished, reading, budget = set(), list(queues), _MOST_PER_POLL
        while reading and budget > 0:
            pages = self._redis.run([self._page(keys, found[keys], now) for keys in reading])
            for keys, page in zip(reading, pages, strict=True):
                found[keys] += map(_entry, page or ())
                budget -= len(page or ())
            full = {keys for keys, page in zip(reading, pages, strict=True) if len(page or ()) == _PAGE}
            unfinished |= {keys for keys in full - self._counted.keys() if len(found[keys]) >= _MOST_AT_FIRST}
            reading = list(full - unfinished)
        unfinished.update(reading, (keys for keys in queues if len(found[keys]) >= _USUAL_LENGTH))
        # An idle queue's last event still says for how long nothing has happened.
        idle = [keys for keys in queues if not found[keys] and keys not in self._counted]
        lasts = self._redis.run([("XREVRANGE", keys("events"), "+", "-", "COUNT", 1) for keys in idle])
        found.update((keys, list(map(_entry, last or ()))) for keys, last in zip(idle, lasts, strict=True))
        return {keys: entries[::-1] for keys, entries in found.items()}, unfinished

    def _page(self, keys: Keys, newer: list[_Entry], now: float) -> Command:
        """Backwards from the end. Before Redis 6.2 a range cannot leave out its bounds."""
        newest = self._counted[keys].newest if keys in self._counted else None
        first = f"{newest.id[0]}-{newest.id[1] + 1}" if newest else int((now - RECENT_S) * 1000)
        last = "+"
        if newer:
            milliseconds, serial = newer[-1].id
            last = f"{milliseconds}-{serial - 1}" if serial else str(milliseconds - 1)
        return ("XREVRANGE", keys("events"), last, first, "COUNT", _PAGE)

    def _retried(self, new: dict[Keys, list[_Entry]]) -> dict[Keys, set[tuple[int, int]]]:
        """Failed attempts that will be retried. A job that only puts itself off emits the same events."""
        returns = {
            keys: [
                entry for before, entry in pairwise([None, *entries]) if entry and _is_return(entry, before)
            ]
            for keys, entries in new.items()
        }
        have_failed = self._redis.run_groups(
            {
                keys: [("HEXISTS", keys(entry.job_id or ""), "failedReason") for entry in entries]
                for keys, entries in returns.items()
            }
        )
        return {
            keys: {entry.id for entry, has in zip(entries, have_failed[keys], strict=True) if has}
            for keys, entries in returns.items()
        }


def _is_return(entry: _Entry, before: _Entry | None) -> bool:
    if entry.event == "delayed":
        return not (before and before.event == "added")
    return entry.event == "waiting" and entry.previous_state in ("active", "failed")


def _entry(reply: list[Any]) -> _Entry:
    milliseconds, _, serial = reply[0].partition("-")
    fields = dict(pairs(reply[1]))
    return _Entry(
        (int(milliseconds), int(serial)), fields.get("event"), fields.get("jobId"), fields.get("prev")
    )
