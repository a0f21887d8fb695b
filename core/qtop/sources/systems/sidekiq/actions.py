"""What qtop may change in Sidekiq. Each is one script, which does nothing if its subject has moved on."""

from collections.abc import Iterable, Sequence

from qtop.errors import Refused
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.sidekiq.jobs import Entry
from qtop.sources.systems.sidekiq.keys import Keys
from qtop.sources.systems.sidekiq.payloads import envelope, requeued
from qtop.sources.systems.sidekiq.processes import Process
from qtop.text import cut

# KEYS: the sorted set, the set of queues, the queue. ARGV: the member, the queue's name, the new payload.
# The job is removed last, so that a refused command cannot lose it. The first ZREM only tries the permission.
_ENQUEUE = """
if not redis.call('ZSCORE', KEYS[1], ARGV[1]) then return 0 end
redis.call('ZREM', KEYS[1], '')
redis.call('SADD', KEYS[2], ARGV[2])
redis.call('LPUSH', KEYS[3], ARGV[3])
return redis.call('ZREM', KEYS[1], ARGV[1])
"""
# KEYS: the process, its signals.
_QUIET = """
if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
redis.call('LPUSH', KEYS[2], 'TSTP')
redis.call('EXPIRE', KEYS[2], 60)
return 1
"""
# KEYS: the process, the set of them. ARGV: its identity.
_UNREGISTER = """
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
return redis.call('SREM', KEYS[2], ARGV[1])
"""


def enqueue(redis: Redis, keys: Keys, entries: Iterable[Entry], now: float) -> int:
    commands: list[Command] = []
    for entry in entries:
        queue, payload = parsing.text(envelope(entry.payload).queue), requeued(entry.payload, now)
        if queue and payload:
            touched = keys.set_of(entry.state), keys.of("queues"), keys.queue(queue)
            commands.append(("EVAL", _ENQUEUE, 3, *touched, entry.payload, queue, payload))
    return redis.run(commands).count(1)


def discard(redis: Redis, keys: Keys, entries: Iterable[Entry]) -> int:
    return redis.run([("ZREM", keys.set_of(entry.state), entry.payload) for entry in entries]).count(1)


def quiet(redis: Redis, keys: Keys, processes: Sequence[Process]) -> int:
    for process in processes:
        if process.is_embedded or not process.is_live:
            why = "is embedded in another program, and ignores signals" if process.is_live else "is stale"
            raise Refused(f"Nothing was changed: worker {cut(process.worker.name, 200)} {why}.")
    names = [keys.of(process.worker.id) for process in processes]
    return redis.run([("EVAL", _QUIET, 2, key, f"{key}-signals") for key in names]).count(1)


def unregister(redis: Redis, keys: Keys, processes: Sequence[Process]) -> int:
    ids = [process.worker.id for process in processes]
    for process, exists in zip(
        processes, redis.run([("EXISTS", keys.of(each)) for each in ids]), strict=True
    ):
        if exists:
            name = cut(process.worker.name, 200)
            raise Refused(
                f"Sidekiq holds worker {name} to be alive until it has been silent for 60s, so it stays."
            )
    return redis.run(
        [("EVAL", _UNREGISTER, 2, keys.of(each), keys.of("processes"), each) for each in ids]
    ).count(1)
