"""RQ's workers: which are alive, which queues they serve, and how a dead one is removed."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain

from msgspec import Struct

from qtop.errors import Refused
from qtop.model import Queue, RunningJob, Worker
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.systems.rq.keys import Keys, Overview
from qtop.text import cut

_FIELDS = (
    "state",
    "queues",
    "last_heartbeat",
    "birth",
    "hostname",
    "pid",
    "successful_job_count",
    "failed_job_count",
)
_NO_HASH = [None] * len(_FIELDS)
_NO_EXPIRY, _NO_KEY = -1, -2  # Replies to TTL.
_USUAL_TTL_S = 480
# A worker calls itself idle between any two jobs, and sends a heartbeat just then.
_BETWEEN_JOBS_S = 5

# KEYS: the worker, the set of all workers, then each queue's set. ARGV: the heartbeat that was judged stale.
# A hash that stayed would stop a new worker from taking the name.
_UNREGISTER = """
if redis.call('SISMEMBER', KEYS[2], KEYS[1]) == 0 then return 0 end
if redis.call('EXISTS', KEYS[1]) == 1 then
  local heartbeat = redis.pcall('HGET', KEYS[1], 'last_heartbeat') or ''
  if redis.call('TTL', KEYS[1]) ~= -1 or heartbeat ~= ARGV[1] then return 0 end
  redis.call('DEL', KEYS[1])
end
for i = 2, #KEYS do redis.call('SREM', KEYS[i], KEYS[1]) end
return 1
"""


class Workers(Struct):
    rows: list[Worker] = []
    idle: set[str] = set()  # Ids. A worker that is neither busy nor idle is starting or suspended.


def read_workers(redis: Redis, keys: Keys, overview: Overview, worker_keys: Sequence[str]) -> Workers:
    """A worker is alive until its hash expires. An idle one sends a heartbeat only every seven minutes."""
    now, key_prefix, workers = overview.now, keys.worker(""), Workers()
    # The hash joins its queues' names with commas, which a name may also hold.
    with_commas = [f"{re.escape(name)}(?=,|$)" for name in overview.queues if "," in name]
    queue_name = re.compile("|".join([*with_commas, "[^,]+"]))
    # Most workers share these values with many others.
    queues_in = cache(lambda joined: tuple(dict.fromkeys(queue_name.findall(joined or ""))))
    count = cache(parsing.count)
    hashes = redis.run([("HMGET", key, *_FIELDS) for key in worker_keys])
    for key, row in zip(worker_keys, hashes, strict=True):
        name = key.removeprefix(key_prefix)
        if row is None or row == _NO_HASH:
            workers.rows.append(Worker(name, name, (), "stale"))
            continue
        state, queues, heartbeat, birth, hostname, pid, processed, failed = row
        born = parsing.iso_moment(birth)
        workers.rows.append(
            Worker(
                name,
                name,
                queues_in(queues),
                "active",
                active_jobs=int(state == "busy") if state else None,
                # A hash with no birth was evicted and written again, so its counts are not whole.
                processed=count(processed or "0") if birth else None,
                failed=count(failed or "0") if birth else None,
                last_seen_s=parsing.since(parsing.iso_moment(heartbeat), now),
                uptime_s=parsing.since(born, now),
                concurrency=1,
                hostname=hostname or None,
                pid=parsing.count(pid),
                registered_at=parsing.iso(born),
            )
        )
        if state == "idle":
            workers.idle.add(name)
    silent = [each for each in workers.rows if each.status == "active" and _is_silent(each.last_seen_s)]
    ttls = redis.run([("TTL", keys.worker(worker.id)) for worker in silent])
    for worker, ttl in zip(silent, ttls, strict=True):
        if _is_stale(ttl, worker.last_seen_s):
            worker.status, worker.active_jobs = "stale", None
    _look_up_queues(redis, keys, overview, [worker for worker in workers.rows if not worker.queues])
    return workers


def read_unlisted_workers(redis: Redis, keys: Keys, overview: Overview, unserved: Sequence[Queue]) -> Workers:
    """Live workers that ran these queues' latest jobs.

    RQ drops a worker from its lists if the hash expires, as on a paused host. The worker then writes its
    hash again and goes on working, but never lists itself.
    """
    latest = redis.run_groups(
        {
            queue.name: [
                ("ZREVRANGE", keys.registry(kind, queue.name), 0, 0) for kind in ("finished", "failed")
            ]
            for queue in unserved
        }
    )
    commands: dict[str, list[Command]] = {
        queue: [("HGET", keys.job(ids[0]), "worker_name") for ids in replies if ids]
        for queue, replies in latest.items()
    }
    names, served = redis.run_groups(commands), defaultdict(list)
    for queue in unserved:
        for name in filter(None, {*names[queue.name], *(job.worker for job in queue.running or ())}):
            served[keys.worker(name)].append(queue.name)
    unlisted = sorted(served.keys() - set(overview.workers))
    deaths = redis.run([("HEXISTS", key, "death") for key in unlisted])
    still_working = [key for key, died in zip(unlisted, deaths, strict=True) if not died]
    found = read_workers(redis, keys, overview, still_working)
    found.rows = [worker for worker in found.rows if worker.status == "active"]
    for worker in found.rows:
        worker.queues = worker.queues or tuple(served[keys.worker(worker.id)])
    return found


def count_workers(queues: Sequence[Queue], workers: Workers) -> None:
    """Fills in each queue's live and idle workers."""
    active = [worker for worker in workers.rows if worker.status == "active"]
    idle = [worker for worker in active if worker.id in workers.idle]
    long_idle = _per_queue([worker for worker in idle if (worker.last_seen_s or 0) > _BETWEEN_JOBS_S])
    unknown = _per_queue([worker for worker in active if worker.active_jobs is None])
    live, now_idle = _per_queue(active), _per_queue(idle)
    for queue in queues:
        queue.workers = live[queue.name]
        known_idle = (long_idle if queue.claimable else now_idle)[queue.name]
        queue.idle_workers = None if unknown[queue.name] and not known_idle else known_idle


def add_running_jobs(workers: Workers, running: Sequence[RunningJob]) -> None:
    by_worker = {job.worker: job for job in running if not job.orphaned}
    for worker in workers.rows:
        if job := by_worker.get(worker.id):
            worker.jobs = (job,)
        elif worker.active_jobs == 0:
            worker.jobs = ()


def unregister(redis: Redis, keys: Keys, overview: Overview, names: Sequence[str]) -> int:
    listed = set(overview.workers)
    replies = redis.run_groups(
        {
            name: [("TTL", key), ("HGET", key, "last_heartbeat")]
            for name in names
            if (key := keys.worker(name)) in listed
        }
    )
    sets = [keys.workers, *map(keys.workers_of, overview.queues)]
    removals: list[Command] = []
    for name, (ttl, heartbeat) in replies.items():
        if not _is_stale(ttl, parsing.since(parsing.iso_moment(heartbeat), overview.now)):
            wait = f" If it has died, it turns stale within {ttl}s." if ttl > 0 else ""
            raise Refused(f"RQ holds worker {cut(name, 200)} to be alive, so it stays.{wait}")
        removals.append(("EVAL", _UNREGISTER, 1 + len(sets), keys.worker(name), *sets, heartbeat or ""))
    return redis.run(removals).count(1)


def _is_silent(last_seen_s: float | None) -> bool:
    return last_seen_s is None or last_seen_s > _USUAL_TTL_S


def _is_stale(ttl: int, last_seen_s: float | None) -> bool:
    """A killed worker's work horse writes the hash again with no expiry, but with no heartbeat either."""
    return ttl == _NO_KEY or (ttl == _NO_EXPIRY and _is_silent(last_seen_s))


def _per_queue(workers: list[Worker]) -> Counter[str]:
    return Counter(chain.from_iterable(worker.queues for worker in workers))


def _look_up_queues(redis: Redis, keys: Keys, overview: Overview, workers: list[Worker]) -> None:
    """For workers whose hash no longer says, from each queue's set of workers."""
    if not workers:
        return
    by_key = {keys.worker(worker.id): worker for worker in workers}
    members = redis.run([("SMEMBERS", keys.workers_of(queue)) for queue in overview.queues])
    for queue, worker_keys in zip(overview.queues, members, strict=True):
        for key in by_key.keys() & (worker_keys or ()):
            by_key[key].queues += (queue,)
