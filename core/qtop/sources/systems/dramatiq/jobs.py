"""Lists Dramatiq's messages, and finds one by its id."""

from collections.abc import Sequence
from functools import partial

from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.systems.dramatiq.delayed import DelayedMessages
from qtop.sources.systems.dramatiq.fetched import read_ids
from qtop.sources.systems.dramatiq.keys import Keys, dead, delayed
from qtop.sources.systems.dramatiq.messages import read_messages
from qtop.sources.systems.dramatiq.reading import STALE_AFTER_S, Reading
from qtop.sources.systems.dramatiq.workers import name_of


class Jobs:
    def __init__(self, redis: Redis, keys: Keys, delays: DelayedMessages) -> None:
        self._redis, self._keys, self._delayed = redis, keys, delays

    def ranges(self, reading: Reading) -> list[JobRange]:
        """Of all but the delayed messages."""
        now, ranges = reading.now, []
        for (worker, name), ids in read_ids(self._redis, self._keys, reading).items():
            ranges.append(
                JobRange("processing", name, len(ids), partial(self._fetched, reading, worker, name, ids))
            )
        for name, own in reading.queues.items():
            ranges.append(JobRange("pending", name, own.ready.waiting, partial(self._pending, name, now)))
            ranges.append(self.dead_range(name, own.dead, now))
        return ranges

    def delayed_ranges(self, reading: Reading) -> list[JobRange]:
        """Even their sizes mean reading every delayed message."""
        now, ranges = reading.now, []
        for name, own in reading.queues.items():
            for state, ids in self._delayed.ids(name, own.delayed.stored).items():
                ranges.append(JobRange(state, name, len(ids), partial(self._delays, name, state, ids, now)))
        return ranges

    def dead_range(self, queue: str, size: int, now: float) -> JobRange:
        return JobRange("dead", queue, size, partial(self._dead, queue, now))

    def find(self, job_id: str, reading: Reading) -> Job | None:
        keys, now = self._keys, reading.now
        places = [
            (name, list_name) for name in reading.queues for list_name in (name, delayed(name), dead(name))
        ]
        has_it = self._redis.run([("HEXISTS", keys.bodies(list_name), job_id) for _, list_name in places])
        name, list_name = next((place for place, has in zip(places, has_it, strict=True) if has), ("", ""))
        message = read_messages(self._redis, {keys.bodies(list_name): [job_id]}).get(job_id) if name else None
        if message is None:
            return None
        if list_name == dead(name):
            [score] = self._redis.run([("ZSCORE", keys.ids(list_name), job_id)])
            return message.job(name, "dead", now, parsing.moment(score, 1000))
        if list_name == delayed(name):
            return message.job(name, message.delayed_state, now)
        workers = list(reading.queues[name].ready.fetched)
        holds = self._redis.run([("SISMEMBER", keys.fetched(each, name), job_id) for each in workers])
        if 1 in holds:
            return _held_by(message.job(name, "processing", now), workers[holds.index(1)], reading)
        return message.job(name, "pending", now)

    def _read(
        self, queue: str, list_name: str, state: State, ids: Sequence[str], now: float
    ) -> list[Job | None]:
        found = read_messages(self._redis, {self._keys.bodies(list_name): ids})
        return [found[each].job(queue, state, now) if each in found else None for each in ids]

    def _fetched(
        self, reading: Reading, worker: str, queue: str, ids: list[str], start: int, count: int
    ) -> list[Job | None]:
        jobs = self._read(queue, queue, "processing", ids[start : start + count], reading.now)
        return [job and _held_by(job, worker, reading) for job in jobs]

    def _pending(self, queue: str, now: float, start: int, count: int) -> list[Job | None]:
        [ids] = self._redis.run([("LRANGE", self._keys.ids(queue), start, start + count - 1)])
        return self._read(queue, queue, "pending", ids or (), now)

    def _delays(
        self, queue: str, state: State, ids: list[str], now: float, start: int, count: int
    ) -> list[Job | None]:
        return self._read(queue, delayed(queue), state, ids[start : start + count], now)

    def _dead(self, queue: str, now: float, start: int, count: int) -> list[Job | None]:
        [reply] = self._redis.run(
            [("ZREVRANGE", self._keys.ids(dead(queue)), start, start + count - 1, "WITHSCORES")]
        )
        deaths = dict(pairs(reply))
        found = read_messages(self._redis, {self._keys.bodies(dead(queue)): list(deaths)})
        return [
            found[each].job(queue, "dead", now, parsing.moment(score, 1000)) if each in found else None
            for each, score in deaths.items()
        ]


def _held_by(job: Job, worker: str, reading: Reading) -> Job:
    is_stranded = reading.now - reading.beats[worker] > STALE_AFTER_S
    job.worker, job.worker_name = worker, name_of(worker) + (" (stranded)" if is_stranded else "")
    return job
