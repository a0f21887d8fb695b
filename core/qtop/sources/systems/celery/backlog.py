"""The tasks that wait in each queue's lists. They bear no time, so a wait is what qtop has seen of it."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.systems.celery.keys import Bindings
from qtop.sources.systems.celery.messages import Task, task_in

_MOST_ARRIVALS = 5000  # Between two polls. It bounds the server's search.
_MOST_MARKS = 256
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


class _Mark(Struct):
    at: float
    arrived: int  # This many had joined the list by then.


class _Watched(Struct):
    size: int
    oldest: str
    newest: str
    marks: deque[_Mark]
    undated: int  # The first so many arrived at a time that is not known.

    @property
    def left(self) -> int:
        return self.marks[-1].arrived - self.size


def read_sizes(redis: Redis, bindings: Bindings, queues: Iterable[str]) -> dict[str, dict[str, int]]:
    lists = {queue: bindings.lists(queue) for queue in queues}
    sizes = redis.run_groups({queue: [("LLEN", key) for key in keys] for queue, keys in lists.items()})
    return {
        queue: {key: size for key, size in zip(keys, sizes[queue], strict=True) if size}
        for queue, keys in lists.items()
    }


class Backlogs:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._lists: dict[str, _Watched] = {}
        self._taken_at: dict[str, float | None] = {}  # By queue, for all of the last poll's.

    def read(self, bindings: Bindings, queues: Iterable[str], now: float) -> dict[str, Backlog]:
        sizes = read_sizes(self._redis, bindings, queues)
        keys = [key for each in sizes.values() for key in each]
        ends = self._redis.run_groups(
            {key: [("LLEN", key), ("LINDEX", key, -1), ("LINDEX", key, 0)] for key in keys}
        )
        # How far the last poll's newest task has moved along is how many have joined since.
        grown = [key for key in keys if key in self._lists and self._lists[key].newest != ends[key][2]]
        places = self._redis.run(
            [("LPOS", key, self._lists[key].newest, "MAXLEN", _MOST_ARRIVALS) for key in grown], tolerant=True
        )
        arrivals = dict(zip(grown, places, strict=True))
        next_up = self._read_next(ends)
        backlogs, lists = {}, {}
        for queue, own in sizes.items():
            backlog = backlogs[queue] = Backlog(own, taken_at=self._taken_at.get(queue))
            for key in own:
                size, oldest, newest = ends[key]
                if not (size and oldest and newest):
                    continue
                past = self._lists.get(key)
                if past and past.oldest != oldest:
                    backlog.taken_at = now
                if past and (joined := _joined(past, arrivals.get(key, 0), size, oldest)) is not None:
                    watched = _Watched(size, oldest, newest, past.marks, past.undated)
                    _add_mark(watched, now, joined)
                else:
                    is_new = past is None and queue in self._taken_at
                    watched = _Watched(size, oldest, newest, deque([_Mark(now, size)]), 0 if is_new else size)
                lists[key] = watched
                backlog.waited_s = max(backlog.waited_s or 0, round(now - watched.marks[0].at, 3))
                backlog.predates_watching |= watched.left < watched.undated
                backlog.ends += _tasks({oldest, newest}, queue)
                backlog.next_up += _tasks(next_up.get(key) or (), queue)
        self._lists, self._taken_at = lists, {queue: each.taken_at for queue, each in backlogs.items()}
        return backlogs

    def _read_next(self, ends: dict[str, list[Any]]) -> dict[str, list[str] | None]:
        counts = {}
        for key, (size, oldest, newest) in ends.items():
            past = self._lists.get(key)
            is_read = past and past.oldest == oldest and min(size, _MOST_NEXT) <= past.size
            if oldest and newest and size > 2 and not is_read:
                counts[key] = min(_MOST_NEXT, _NEXT_BYTES // len(ends) // max(len(oldest), len(newest)))
        commands = {key: ("LRANGE", key, -count, -1) for key, count in counts.items() if count}
        return dict(zip(commands, self._redis.run(list(commands.values())), strict=True))


def _tasks(messages: Iterable[str], queue: str) -> list[Task]:
    return [task for each in messages if (task := task_in(parsing.document(each.encode()), queue))]


def _joined(past: _Watched, place: int | None, size: int, oldest: str) -> int | None:
    if place is None and past.oldest == oldest:
        return max(0, size - past.size)
    return place


def _add_mark(watched: _Watched, now: float, joined: int) -> None:
    """Afterwards, the first mark is the earliest by which the oldest task had arrived."""
    marks = watched.marks
    if joined:
        marks.append(_Mark(now, marks[-1].arrived + joined))
    while len(marks) > 1 and marks[0].arrived <= watched.left:
        marks.popleft()
    if len(marks) > _MOST_MARKS:
        watched.marks = deque([*list(marks)[:-1:2], marks[-1]])
