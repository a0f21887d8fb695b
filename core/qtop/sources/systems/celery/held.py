"""The tasks that workers have not acknowledged: prefetched, not yet due, or running with `acks_late`."""

from msgspec import Struct

from qtop.model import Job, State, least
from qtop.sources.support import parsing
from qtop.sources.support.job_times import dated
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.systems.celery.keys import Bindings, Keys
from qtop.sources.systems.celery.messages import Task, task_in

# Of more than three times this many, the oldest and the newest are read, and as many from in between.
_END = 1000
_PER_COMMAND = 100


class Held(Struct, gc=False):
    task: Task
    fetched_at: float | None
    weight: float = 1  # How many it stands for.
    listed_at: float | None = None  # When it was first seen in its queue's list.

    def state(self, now: float) -> State:
        if (self.task.eta or 0) <= now:
            return "pending"
        return "failed" if self.task.retries else "scheduled"

    @property
    def due_at(self) -> float | None:
        """It was sent no later than it was fetched."""
        return max(self.task.eta or 0, least(self.fetched_at, self.listed_at) or 0) or None

    def as_job(self, now: float) -> Job:
        """A retry is sent, and so fetched, as its task fails."""
        return dated(self.task.as_job(self.state(now)), now, due=self.due_at, ended=self.fetched_at)


class Unacked(Struct):
    ends: list[Held] = []  # All of them, unless there are many.
    between: range = range(0)  # The ranks of the others,
    sample: list[Held] = []  # and some of those.


class HeldTasks:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self._by_tag: dict[str, Task | None] = {}

    def read(self, bindings: Bindings) -> Unacked:
        size = self._redis.run([("ZCARD", self._keys.unacked_index)])[0] or 0
        between = range(_END, size - _END) if size > 3 * _END else range(0)
        ends = self._tags([(0, _END - 1), (-_END, -1)] if between else [(0, 4 * _END)])
        starts = between[:: max(1, len(between) * _PER_COMMAND // _END)]
        sampled = self._tags([(start, min(start + _PER_COMMAND, between.stop) - 1) for start in starts])
        known, tags = self._by_tag, ends | sampled
        known |= self._tasks([tag for tag in tags if tag not in known], bindings)
        self._by_tag = {tag: known[tag] for tag in tags}
        return Unacked(
            [Held(task, at) for tag, at in ends.items() if (task := known[tag])],
            between,
            [
                Held(task, at, len(between) / len(sampled))
                for tag, at in sampled.items()
                if (task := known[tag])
            ],
        )

    def at_ranks(self, ranks: range, bindings: Bindings) -> list[Held | None]:
        tags = self._tags([(ranks.start, ranks.stop - 1)])
        tasks = self._tasks(list(tags), bindings)
        return [Held(task, at) if (task := tasks[tag]) else None for tag, at in tags.items()]

    def _tags(self, spans: list[tuple[int, int]]) -> dict[str, float | None]:
        """Each with the time that it was fetched."""
        replies = self._redis.run(
            [("ZRANGE", self._keys.unacked_index, *span, "WITHSCORES") for span in spans]
        )
        return {tag: parsing.moment(score) for reply in replies for tag, score in pairs(reply)}

    def _tasks(self, tags: list[str], bindings: Bindings) -> dict[str, Task | None]:
        batches = [tags[start : start + _PER_COMMAND] for start in range(0, len(tags), _PER_COMMAND)]
        tasks: dict[str, Task | None] = dict.fromkeys(tags)
        for batch in batches:
            [entries] = self._redis.run([("HMGET", self._keys.unacked, *batch)], as_bytes=True)
            for tag, entry in zip(batch, entries or (), strict=False):
                message, exchange, key, *_ = *parsing.items(parsing.document(entry or b"")), None, None, None
                tasks[tag] = task_in(message, bindings.queue_of(parsing.text(exchange), parsing.text(key)))
        return tasks
