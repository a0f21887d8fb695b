"""Sidekiq's processes: which are alive, what they run, and which have threads to spare."""

from collections import Counter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from qtop.model import Job, RunningJob, Worker
from qtop.sources.support import parsing
from qtop.sources.support.job_times import longest_running
from qtop.sources.support.redis import Redis
from qtop.sources.systems.sidekiq.keys import Keys, Overview
from qtop.sources.systems.sidekiq.payloads import parse_job

_HASH_LIFE_S = 60
_STALE_AFTER_S = 30
_FIRST_BEAT_WITHIN_S = 2  # That beat comes before its threads have fetched anything.


class Capsule(Struct):
    queues: tuple[str, ...]
    concurrency: int | None  # Sidekiq 7 gives only the sum of its capsules'.


class Process(Struct):
    """As of its last beat."""

    worker: Worker
    capsules: list[Capsule] = []
    jobs: list[Job] = []
    is_before_7: bool = False
    is_embedded: bool = False
    read_at: float = 0

    @property
    def is_live(self) -> bool:
        return self.worker.status == "active"

    def running(self) -> list[RunningJob]:
        lost = None if self.is_live else True
        return [RunningJob(job.id, job.task, job.running_s or 0, None, job.worker, lost) for job in self.jobs]

    def idle_capsules(self) -> list[Capsule]:
        """Those that are known to have had a thread to spare."""
        worker = self.worker
        if (worker.uptime_s or 0) - (worker.last_seen_s or 0) < _FIRST_BEAT_WITHIN_S:
            return []
        if (worker.active_jobs or 0) >= (worker.concurrency or 1):
            return []
        busy = Counter(job.queue for job in self.jobs)
        return [
            each
            for each in self.capsules
            if sum(busy[name] for name in each.queues) < (each.concurrency or 1)
        ]


class Processes:
    """It remembers them, because a killed one's keys expire, and are the only record of its lost jobs."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._known: dict[str, Process] = {}

    def read(self, overview: Overview) -> list[Process]:
        replies = self._redis.run_groups(
            {
                identity: [
                    ("HMGET", key, "info", "beat", "busy", "quiet"),
                    ("PTTL", key),
                    ("HVALS", f"{key}:work"),
                    ("HVALS", f"{key}:workers"),  # Up to 6.4.1.
                ]
                for identity in overview.processes
                for key in [self._keys.of(identity)]
            }
        )
        found = {
            identity: _process(identity, fields, ttl_ms, [*(work or ()), *(older or ())], overview.now)
            if fields and any(fields)
            else _expired(identity, self._known.get(identity), overview.now)
            for identity, (fields, ttl_ms, work, older) in replies.items()
        }
        self._known = found
        return list(found.values())


def _name(identity: str) -> str:
    """An identity is "host:pid:nonce"."""
    return identity.rpartition(":")[0] or identity


def _process(identity: str, fields: list[str | None], ttl_ms: int, work: list[str], now: float) -> Process:
    spelled, beat, busy, quiet = fields
    info, beat_at = parsing.record_in((spelled or "").encode()), parsing.moment(beat)
    # Each beat renews the expiry, which dates it on Redis's clock. The process's own may be off.
    has_expiry = 0 <= ttl_ms <= _HASH_LIFE_S * 1000
    silent_s = round(_HASH_LIFE_S - ttl_ms / 1000, 3) if has_expiry else parsing.since(beat_at, now)
    its_now = beat_at + silent_s if beat_at and silent_s is not None else now
    capsules, started = _capsules(info), parsing.moment(info.get("started_at"))
    sizes = [capsule.concurrency or 0 for capsule in capsules]
    worker = Worker(
        identity,
        _name(identity),
        tuple(dict.fromkeys(name for capsule in capsules for name in capsule.queues)),
        "active" if silent_s is not None and silent_s <= _STALE_AFTER_S else "stale",
        active_jobs=parsing.count(busy),
        last_seen_s=silent_s,
        uptime_s=parsing.since(started, its_now),
        concurrency=parsing.count(info.get("concurrency")) or sum(sizes) or None,
        hostname=parsing.text(info.get("hostname")),
        pid=parsing.count(info.get("pid")),
        registered_at=parsing.iso(started),
        quiet=quiet in ("true", "1"),
    )
    jobs = [_running_job(entry, worker, its_now) for entry in work]
    return _with_named_jobs(
        Process(worker, capsules, jobs, "version" not in info, info.get("embedded") is True, now)
    )


def _expired(identity: str, last: Process | None, now: float) -> Process:
    if last is None or last.worker.last_seen_s is None:
        return Process(Worker(identity, _name(identity), (), "stale"))
    silent_s = round(last.worker.last_seen_s + now - last.read_at, 3)
    worker = replace(last.worker, status="stale", last_seen_s=silent_s)
    return _with_named_jobs(replace(last, worker=worker, read_at=now))


def _with_named_jobs(process: Process) -> Process:
    process.worker.jobs = tuple(longest_running(process.running()) or ())
    return process


def _running_job(entry: str, worker: Worker, now: float) -> Job:
    work = parsing.record_in(entry.encode())
    payload = work.get("payload")
    job = parse_job(
        (payload if isinstance(payload, str) else entry).encode(),
        "processing",
        now,
        parsing.moment(work.get("run_at")),
        parsing.text(work.get("queue")),
    )
    job.worker, job.worker_name = worker.id, worker.name
    return job


def _capsules(info: dict[str, Any]) -> list[Capsule]:
    if described := [parsing.record(each) for each in parsing.record(info.get("capsules")).values()]:
        return [
            Capsule(_names(each.get("weights")), parsing.count(each.get("concurrency"))) for each in described
        ]
    weights = parsing.items(info.get("weights"))
    if len(weights) > 1 and all(isinstance(each, dict) for each in weights):
        return [Capsule(_names(each), None) for each in weights]
    return [Capsule(_names(info.get("queues")), parsing.count(info.get("concurrency")))]


def _names(queues: Any) -> tuple[str, ...]:
    return tuple(filter(None, map(parsing.text, parsing.record(queues) or parsing.items(queues))))
