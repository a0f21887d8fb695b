"""Lists Sidekiq's jobs, and finds them by id, for which it has no index."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from msgspec import Struct

from qtop.errors import TooLarge
from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.sidekiq.keys import SETS, Keys, Overview
from qtop.sources.systems.sidekiq.payloads import id_of, parse_job
from qtop.sources.systems.sidekiq.processes import Process
from qtop.sources.systems.sidekiq.sets import SLICE, members_in

_REMEMBERED_BYTES = 16 * 2**20
_SCANNED_PER_CALL = 500
_SEARCH_LIMIT_S = 20


class Entry(Struct, gc=False):
    """A job as it is stored."""

    state: State
    payload: bytes
    score: float | None = None
    queue: str | None = None  # That of the list which holds it.

    def job(self, now: float) -> Job:
        return parse_job(self.payload, self.state, now, self.score, self.queue)


class Jobs:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._listed: OrderedDict[str, Entry] = OrderedDict()  # Where each was last seen.
        self._listed_bytes, self._lock = 0, threading.Lock()

    def ranges(self, overview: Overview, processes: list[Process], queues: Sequence[str]) -> list[JobRange]:
        running = defaultdict(list)
        for job in (job for process in processes for job in process.jobs):
            running[job.queue].append(job)
        sizes = self._redis.run([("LLEN", self._keys.queue(name)) for name in queues])
        return [
            *(JobRange.of("processing", name, sorted(jobs, key=_start)) for name, jobs in running.items()),
            *(
                JobRange("pending", name, size or 0, partial(self._read_list, name, overview.now))
                for name, size in zip(queues, sizes, strict=True)
            ),
            *(
                JobRange(state, None, size, partial(self._read_set, state, overview.now))
                for state, size in overview.sizes.items()
            ),
        ]

    def find(self, job_id: str, overview: Overview, processes: list[Process]) -> Job | None:
        """The likeliest places first. What a process says that it runs is up to a beat old."""
        last = self._listed.get(job_id)
        entry = self._still_there([job_id], SETS).get(job_id)
        if last and last.queue:
            entry = self._find_among_oldest(job_id, last.queue) or self._find_pending(job_id, [last.queue])
        running = (job for process in processes for job in process.jobs if job.id == job_id)
        if entry is None and (job := next(running, None)):
            return job
        entry = entry or self.find_in_sets([job_id], SETS).get(job_id)
        entry = entry or self._find_pending(job_id, sorted(overview.queues))
        return entry.job(overview.now) if entry else None

    def find_in_sets(self, ids: Sequence[str], states: Collection[State]) -> dict[str, Entry]:
        found = self._still_there(ids, states)
        if missing := set(ids) - found.keys():
            lone = next(iter(missing)) if len(missing) == 1 else ""
            for entry in self._scan_sets(states, f"*{lone}*" if lone.isalnum() else "*"):
                if (job_id := id_of(entry.payload)) in missing:
                    found[job_id] = entry
                    missing.remove(job_id)
                    if not missing:
                        break
        return found

    def _still_there(self, ids: Sequence[str], states: Collection[State]) -> dict[str, Entry]:
        listed = {each: entry for each in ids if (entry := self._listed.get(each)) and entry.state in states}
        scores = self._redis.run(
            [("ZSCORE", self._keys.set_of(each.state), each.payload) for each in listed.values()]
        )
        return {
            job_id: Entry(entry.state, entry.payload, parsing.moment(score))
            for (job_id, entry), score in zip(listed.items(), scores, strict=True)
            if score is not None
        }

    def _scan_sets(self, states: Collection[State], pattern: str) -> Iterator[Entry]:
        deadline = time.monotonic() + _SEARCH_LIMIT_S
        for state in states:
            cursor = None
            while cursor != b"0":
                _check(deadline)
                command = (
                    "ZSCAN",
                    self._keys.set_of(state),
                    cursor or 0,
                    "MATCH",
                    pattern,
                    "COUNT",
                    _SCANNED_PER_CALL,
                )
                cursor, members = self._redis.run([command], as_bytes=True)[0] or (b"0", [])
                yield from (Entry(state, *member) for member in members_in(members))

    def _find_among_oldest(self, job_id: str, queue: str) -> Entry | None:
        """These are the ones that a list shows first."""
        [page] = self._redis.run([("LRANGE", self._keys.queue(queue), -_SCANNED_PER_CALL, -1)], as_bytes=True)
        return _pending_in(page, job_id, queue)

    def _find_pending(self, job_id: str, queues: list[str]) -> Entry | None:
        """From the newest end. Arrivals then only repeat jobs; from the other, starts would skip some."""
        deadline = time.monotonic() + _SEARCH_LIMIT_S
        start = 0
        while queues:
            _check(deadline)
            end = start + _SCANNED_PER_CALL - 1
            pages = self._redis.run(
                [("LRANGE", self._keys.queue(name), start, end) for name in queues], as_bytes=True
            )
            for name, page in zip(queues, pages, strict=True):
                if entry := _pending_in(page, job_id, name):
                    return entry
            queues, start = [name for name, page in zip(queues, pages, strict=True) if page], end + 1
        return None

    def _read_list(self, queue: str, now: float, start: int, count: int) -> list[Job]:
        """The oldest is last."""
        key = self._keys.queue(queue)
        commands: list[Command] = [
            ("LRANGE", key, -1 - last, -1 - first) for first, last in _slices(start, count)
        ]
        pages = self._redis.run(commands, as_bytes=True)
        return self._listing(
            [Entry("pending", each, queue=queue) for page in pages for each in reversed(page or ())], now
        )

    def _read_set(self, state: State, now: float, start: int, count: int) -> list[Job]:
        verb, key = "ZREVRANGE" if state == "dead" else "ZRANGE", self._keys.set_of(state)
        pages = self._redis.run(
            [(verb, key, *ends, "WITHSCORES") for ends in _slices(start, count)], as_bytes=True
        )
        return self._listing([Entry(state, *member) for page in pages for member in members_in(page)], now)

    def _listing(self, entries: list[Entry], now: float) -> list[Job]:
        jobs = [entry.job(now) for entry in entries]
        with self._lock:
            for job, entry in zip(jobs, entries, strict=True):
                earlier = self._listed.pop(str(job.id), None)
                self._listed[str(job.id)] = entry
                self._listed_bytes += _cost(entry) - (_cost(earlier) if earlier else 0)
            while self._listed_bytes > _REMEMBERED_BYTES:
                self._listed_bytes -= _cost(self._listed.popitem(last=False)[1])
        return jobs


def _pending_in(page: list[bytes] | None, job_id: str, queue: str) -> Entry | None:
    return next((Entry("pending", each, queue=queue) for each in page or () if id_of(each) == job_id), None)


def _cost(entry: Entry) -> int:
    return len(entry.payload) + 300  # With Python's own share.


def _start(job: Job) -> tuple[str, str]:
    return job.started_at or "", str(job.id)


def _slices(start: int, count: int) -> list[tuple[int, int]]:
    return [(first, min(first + SLICE, start + count) - 1) for first in range(start, start + count, SLICE)]


def _check(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TooLarge(f"Sidekiq has no index of job ids, and the search took over {_SEARCH_LIMIT_S}s.")
