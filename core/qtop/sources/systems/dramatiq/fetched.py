"""Messages that workers have fetched. Dramatiq records neither which of them run, nor since when."""

from collections import defaultdict

from msgspec import Struct

from qtop.model import RunningJob, Worker, greatest
from qtop.sources.support import parsing
from qtop.sources.support.job_times import longest_running, warn_after_s
from qtop.sources.support.redis import Redis
from qtop.sources.systems.dramatiq.keys import Keys, delayed
from qtop.sources.systems.dramatiq.messages import Message, read_messages
from qtop.sources.systems.dramatiq.reading import Reading

_MOST_OF_A_SET = 1000


class Fetched(Struct):
    """What one queue's workers hold."""

    oldest: list[RunningJob] = []  # Each one's first: the others may only be prefetched.
    latest_queued_at: float | None = None


def read_ids(redis: Redis, keys: Keys, reading: Reading) -> dict[tuple[str, str], list[str]]:
    """By worker and queue."""
    pairs = [(worker, name) for name, queue in reading.queues.items() for worker in queue.ready.fetched]
    members = redis.run([("SRANDMEMBER", keys.fetched(*pair), _MOST_OF_A_SET) for pair in pairs])
    return {pair: sorted(ids or ()) for pair, ids in zip(pairs, members, strict=True)}


class FetchedMessages:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._known: dict[str, tuple[float, Message]] = {}  # With when each was first seen.

    def read(self, reading: Reading, workers: dict[str, Worker]) -> dict[str, Fetched]:
        """By queue. It also fills in each worker's jobs."""
        held = read_ids(self._redis, self._keys, reading)
        self._learn(held, reading.now)
        found: dict[str, Fetched] = defaultdict(Fetched)
        firsts = []
        for (worker_id, queue), ids in held.items():
            if known := [each for each in ids if each in self._known]:
                firsts.append((min(known, key=self._order), workers[worker_id], queue))
                times = [self._known[each][1].earliest_queued_at for each in known]
                found[queue].latest_queued_at = greatest(found[queue].latest_queued_at, *times)
        for message_id, worker, queue in sorted(firsts, key=lambda first: self._order(first[0])):
            job = _running_job(self._known[message_id][1], worker, reading.now)
            worker.jobs = (*(worker.jobs or ()), job)
            found[queue].oldest.append(job)
        for each in found.values():
            each.oldest = longest_running(each.oldest) or []
        return found

    def one_delayed(self, queue: str, worker: Worker, now: float) -> list[RunningJob]:
        """One of the delayed messages that it holds, if any is left."""
        [ids] = self._redis.run([("SRANDMEMBER", self._keys.fetched(worker.id, delayed(queue)), 1)])
        messages = read_messages(self._redis, {self._keys.bodies(delayed(queue)): ids or ()})
        return [_running_job(each, worker, now) for each in messages.values()]

    def _learn(self, held: dict[tuple[str, str], list[str]], now: float) -> None:
        new: dict[str, list[str]] = defaultdict(list)
        for (_, queue), ids in held.items():
            new[self._keys.bodies(queue)] += [each for each in ids if each not in self._known]
        known = self._known | {
            key: (now, each) for key, each in read_messages(self._redis, dict(new)).items()
        }
        self._known = {each: known[each] for ids in held.values() for each in ids if each in known}

    def _order(self, message_id: str) -> tuple[float, float]:
        seen_at, message = self._known[message_id]
        return seen_at, message.earliest_queued_at or 0


def _running_job(message: Message, worker: Worker, now: float) -> RunningJob:
    if worker.status == "stale":
        return RunningJob(message.id, message.actor, worker.last_seen_s or 0, worker=worker.id, orphaned=True)
    at_most_s = parsing.since(message.earliest_queued_at or 0, now)
    return RunningJob(
        message.id, message.actor, 0, warn_after_s(message.time_limit_s), worker.id, None, at_most_s
    )
