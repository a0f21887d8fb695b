"""Retries and discards dead messages, for which Dramatiq has no call of its own."""

from collections.abc import Sequence

from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.dramatiq.keys import Keys, dead

# KEYS: the dead ids and bodies, then the queue's. ARGV: the id. It is taken from the dead last, so that a
# refused command cannot lose it. The first ZREM only tries the permission.
_SCRIPTS = {
    "retry": """
local body = redis.call('HGET', KEYS[2], ARGV[1])
if not (body and redis.call('ZSCORE', KEYS[1], ARGV[1])) then return 0 end
redis.call('ZREM', KEYS[1], '')
redis.call('HSET', KEYS[4], ARGV[1], body)
redis.call('RPUSH', KEYS[3], ARGV[1])
redis.call('ZREM', KEYS[1], ARGV[1])
return redis.call('HDEL', KEYS[2], ARGV[1])
""",
    "discard": """
if redis.call('ZREM', KEYS[1], ARGV[1]) == 0 then return 0 end
redis.call('HDEL', KEYS[2], ARGV[1])
return 1
""",
}


def act_on_dead(redis: Redis, keys: Keys, action: str, queues: Sequence[str], ids: Sequence[str]) -> int:
    commands: list[Command] = []
    for queue in queues:
        touched = keys.ids(dead(queue)), keys.bodies(dead(queue)), keys.ids(queue), keys.bodies(queue)
        scores = redis.run([("ZSCORE", touched[0], each) for each in ids])
        here = dict.fromkeys(each for each, score in zip(ids, scores, strict=True) if score is not None)
        commands += [("EVAL", _SCRIPTS[action], len(touched), *touched, each) for each in here]
        ids = [each for each in ids if each not in here]
    return redis.run(commands).count(1)
