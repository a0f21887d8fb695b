"""Where RQ keeps things."""

from msgspec import Struct

from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import server_time


class Keys(Struct, frozen=True):
    prefix: str

    @property
    def workers(self) -> str:
        return f"{self.prefix}:workers"

    def worker(self, name: str) -> str:
        return f"{self.prefix}:worker:{name}"

    def workers_of(self, queue: str) -> str:
        return f"{self.prefix}:workers:{queue}"

    def queue(self, name: str) -> str:
        return f"{self.prefix}:queue:{name}"

    def registry(self, kind: str, queue: str) -> str:
        return f"{self.prefix}:{kind}:{queue}"

    def rate_limited(self, limit: str) -> str:
        return f"{self.prefix}:rl:{limit}:rate_limited"

    @property
    def rq_scheduler(self) -> str:
        """The jobs of the separate rq-scheduler package, for all queues."""
        return f"{self.prefix}:scheduler:scheduled_jobs"

    def job(self, job_id: str) -> str:
        return f"{self.prefix}:job:{job_id}"

    def results(self, job_id: str) -> str:
        return f"{self.prefix}:results:{job_id}"


class Overview(Struct):
    """What every read starts from."""

    now: float
    is_suspended: bool
    queues: list[str]  # Those that ever had a job. Workers may listen to others.
    workers: list[str]  # Whole keys.
    rate_limits: list[str]
    uses_rq_scheduler: bool

    @property
    def is_empty(self) -> bool:
        return not (self.queues or self.workers or self.uses_rq_scheduler)


def read_overview(redis: Redis, keys: Keys) -> Overview:
    clock, suspended, queues, workers, rate_limits, scheduled = redis.run(
        [
            ("TIME",),
            ("EXISTS", f"{keys.prefix}:suspended"),
            ("SMEMBERS", f"{keys.prefix}:queues"),
            ("SMEMBERS", keys.workers),
            ("SMEMBERS", f"{keys.prefix}:rl-keys"),
            ("ZCARD", keys.rq_scheduler),
        ]
    )
    return Overview(
        now=server_time(clock),
        is_suspended=bool(suspended),
        queues=sorted(key.removeprefix(keys.queue("")) for key in queues or ()),
        workers=sorted(workers or ()),
        rate_limits=sorted(rate_limits or ()),
        uses_rq_scheduler=bool(scheduled),
    )
