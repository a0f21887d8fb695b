"""Where Sidekiq keeps things."""

from msgspec import Struct

from qtop.model import State
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import server_time

# The sorted sets, each of which mixes all queues.
SETS: dict[State, str] = {"dead": "dead", "failed": "retry", "scheduled": "schedule"}


class Keys(Struct, frozen=True):
    namespace: str

    def of(self, name: str) -> str:
        return f"{self.namespace}:{name}" if self.namespace else name

    def queue(self, name: str) -> str:
        return self.of(f"queue:{name}")

    def set_of(self, state: State) -> str:
        return self.of(SETS[state])


class Overview(Struct):
    """What every read starts from."""

    now: float
    queues: set[str]  # Those that ever had a job. Processes may listen to others.
    processes: list[str]
    paused: set[str]  # Only Sidekiq Pro uses it.
    sizes: dict[State, int]  # Of the sorted sets.

    @property
    def is_empty(self) -> bool:
        return not (self.queues or self.processes or any(self.sizes.values()))


def read_overview(redis: Redis, keys: Keys) -> Overview:
    clock, queues, processes, paused, *sizes = redis.run(
        [
            ("TIME",),
            *(("SMEMBERS", keys.of(name)) for name in ("queues", "processes", "paused")),
            *(("ZCARD", keys.set_of(state)) for state in SETS),
        ]
    )
    return Overview(
        now=server_time(clock),
        queues=set(filter(None, queues or ())),
        processes=sorted(processes or ()),
        paused=set(paused or ()),
        sizes={state: size or 0 for state, size in zip(SETS, sizes, strict=True)},
    )
