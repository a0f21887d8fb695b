"""The tasks that wait in each queue's lists. They bear no time, so a wait is what qtop has seen of it."""

from collections.abc import Iterable
from heapq import nsmallest

from msgspec import Struct

from qtop.memory import Memory
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.systems.celery.arrivals import Arrivals, digest
from qtop.sources.systems.celery.held import Held
from qtop.sources.systems.celery.keys import Bindings
from qtop.sources.systems.celery.messages import Task, task_in

_MOST_ARRIVALS = 5000  # Between two polls. It bounds the server's search.
_SOUGHT_BYTES, _SOUGHT_PAGES, _FIRST_PAGE = 2_000_000, 30, 10
_NAME = "waits"
_SAVE_EVERY_S = 10
_MOST_SAVED, _MOST_DATED = 50, 1000  # Lists, and tasks.
# Of the tasks that are next to run, so many are read for their arguments, which their results will lack.
_MOST_NEXT, _NEXT_BYTES = 100, 250_000


class Backlog(Struct):
    """Of one queue."""

    sizes: dict[str, int] = {}  # By key, for the lists that hold anything.
    ends: list[Task] = []  # The oldest and newest of each.
    next_up: list[Task] = []  # Some more, from the lists that have changed.
    waited_s: float | None = None  # A lower bound.
    predates_watching: bool = False  # Its oldest task may have waited far longer than that.
    taken_at: float | None = None  # When its oldest task was last found gone.

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


class _Ends(Struct):
    size: int
    oldest: str
    newest: str
    oldest_digest: str = ""
    newest_digest: str = ""

    def __post_init__(self) -> None:
        self.oldest_digest, self.newest_digest = digest(self.oldest), digest(self.newest)


def read_sizes(redis: Redis, bindings: Bindings, queues: Iterable[str]) -> dict[str, dict[str, int]]:
    lists = {queue: bindings.lists(queue) for queue in queues}
    sizes = redis.run_groups({queue: [("LLEN", key) for key in keys] for queue, keys in lists.items()})
    return {
        queue: {key: size for key, size in zip(keys, sizes[queue], strict=True) if size}
        for queue, keys in lists.items()
    }


class _Known(Struct):
    lists: dict[str, Arrivals] = {}  # By key.
    arrived_by: dict[str, float] = {}  # By delivery tag, for tasks that were about to be fetched.


class _Search:
    """For messages of which an earlier qtop left only digests. One poll's searches share their limits."""

    def __init__(self, redis: Redis) -> None:
        self._redis, self._bytes_left, self._pages_left = redis, _SOUGHT_BYTES, _SOUGHT_PAGES

    def place_of(self, wanted: str, key: str, size: int) -> int | None:
        start, count = 0, _FIRST_PAGE
        while start < size and count > 0 and self._bytes_left > 0 and self._pages_left:
            [messages] = self._redis.run([("LRANGE", key, start, start + count - 1)])
            read = sum(map(len, messages or ())) or 1
            self._bytes_left, self._pages_left = self._bytes_left - read, self._pages_left - 1
            if wanted in (digests := [*map(digest, messages or ())]):
                return start + digests.index(wanted)
            start, count = start + count, min(4 * count, self._bytes_left * count // read)
        return None


class Backlogs:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._known, self._saved_at = _Known(), 0.0
        self._newest: dict[str, str] = {}  # The message in each list, as this process last read it.
        self._taken_at: dict[str, float | None] = {}  # By queue, for all of the last poll's.

    def recall(self, memory: Memory) -> None:
        """Before the first `read`, it takes up where the last qtop left off."""
        if not self._saved_at:
            self._known = memory.read(_NAME, _Known)

    def save(self, memory: Memory, now: float) -> None:
        if abs(now - self._saved_at) > _SAVE_EVERY_S:
            self._saved_at = now
            oldest = nsmallest(_MOST_SAVED, self._known.lists.items(), key=lambda item: item[1].marks[0].at)
            memory.write(_NAME, _Known(dict(oldest), self._known.arrived_by))

    def date(self, held: list[Held]) -> None:
        """After `read`. Their waits began in the lists, before a worker fetched them."""
        times = self._known.arrived_by
        for each in held:
            each.listed_at = times.get(each.task.delivery_tag or "")
        if not (held or self._known.lists):
            times.clear()
        elif (excess := len(times) - _MOST_DATED) > 0:
            kept = {each.task.delivery_tag for each in held}
            for tag in [each for each in times if each not in kept][:excess]:
                del times[tag]

    def read(self, bindings: Bindings, queues: Iterable[str], now: float) -> dict[str, Backlog]:
        sizes = read_sizes(self._redis, bindings, queues)
        keys = [key for each in sizes.values() for key in each]
        replies = self._redis.run_groups(
            {key: [("LLEN", key), ("LINDEX", key, -1), ("LINDEX", key, 0)] for key in keys}
        )
        ends = {key: _Ends(*reply) for key, reply in replies.items() if all(reply)}
        joined, next_up = self._count_joined(ends), self._read_next(ends)
        backlogs, lists = {}, {}
        for queue, own in sizes.items():
            backlog = backlogs[queue] = Backlog(own, taken_at=self._taken_at.get(queue))
            for key in filter(ends.__contains__, own):
                past, each = self._known.lists.get(key), ends[key]
                seen = each.size, each.oldest_digest, each.newest_digest, now
                if past and key in self._newest and past.oldest != each.oldest_digest:
                    backlog.taken_at = now
                if past and (count := joined[key]) is not None:
                    lists[key] = past.following(*seen, count)
                else:
                    lists[key] = Arrivals.first(*seen, is_new=past is None and queue in self._taken_at)
                self._add_list(backlog, queue, lists[key], each, next_up.get(key) or [], now)
        self._known.lists, self._newest = lists, {key: each.newest for key, each in ends.items()}
        self._taken_at = {queue: each.taken_at for queue, each in backlogs.items()}
        return backlogs

    def _add_list(
        self, backlog: Backlog, queue: str, arrivals: Arrivals, ends: _Ends, next_up: list[str], now: float
    ) -> None:
        backlog.waited_s = max(backlog.waited_s or 0, round(now - arrivals.arrived_by(0), 3))
        backlog.predates_watching |= arrivals.left < arrivals.undated
        by_place = {ends.size - 1: ends.newest, 0: ends.oldest}
        for tasks, messages in ((backlog.ends, by_place), (backlog.next_up, dict(enumerate(next_up[::-1])))):
            for place, message in messages.items():
                if task := task_in(parsing.document(message.encode()), queue):
                    tasks.append(task)
                    if task.delivery_tag:
                        self._known.arrived_by.setdefault(task.delivery_tag, arrivals.arrived_by(place))

    def _count_joined(self, ends: dict[str, _Ends]) -> dict[str, int | None]:
        """How far the last look's newest task has moved along is how many have joined since."""
        joined: dict[str, int | None] = {}
        sought, search = {}, _Search(self._redis)
        for key, past in self._known.lists.items():  # If they are recalled, the longest wait is first.
            if (each := ends.get(key)) is None:
                continue
            if past.newest == each.newest_digest:
                joined[key] = 0
            elif past.oldest == each.oldest_digest:
                joined[key] = max(0, each.size - past.size)
            elif key in self._newest:
                sought[key] = ("LPOS", key, self._newest[key], "MAXLEN", _MOST_ARRIVALS)
            else:
                joined[key] = search.place_of(past.newest, key, each.size)
        return joined | dict(zip(sought, self._redis.run(list(sought.values()), tolerant=True), strict=True))

    def _read_next(self, ends: dict[str, _Ends]) -> dict[str, list[str] | None]:
        counts = {}
        for key, each in ends.items():
            past = self._known.lists.get(key) if key in self._newest else None
            is_read = past and past.oldest == each.oldest_digest and min(each.size, _MOST_NEXT) <= past.size
            if each.size > 2 and not is_read:
                longest = max(len(each.oldest), len(each.newest))
                counts[key] = min(_MOST_NEXT, _NEXT_BYTES // len(ends) // longest)
        commands = {key: ("LRANGE", key, -count, -1) for key, count in counts.items() if count}
        return dict(zip(commands, self._redis.run(list(commands.values())), strict=True))
