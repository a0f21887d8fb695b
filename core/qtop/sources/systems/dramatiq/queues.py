"""Dramatiq's queues: their counts and waits, and who can be shown to serve them."""

from heapq import nlargest

from qtop.model import Activity, Alert, Queue, Worker, least
from qtop.sources.support import parsing
from qtop.sources.support.heads import Heads
from qtop.sources.support.redis import Redis
from qtop.sources.support.retries import name_top_retry
from qtop.sources.systems.dramatiq.delayed import RECENT_S, Delayed, Delays
from qtop.sources.systems.dramatiq.fetched import Fetched, FetchedMessages
from qtop.sources.systems.dramatiq.keys import Keys
from qtop.sources.systems.dramatiq.messages import read_messages
from qtop.sources.systems.dramatiq.reading import Contents, Reading
from qtop.sources.systems.dramatiq.workers import BEATING_WITHIN_S, is_beating
from qtop.text import duration, plural

_TAKEN_WITHIN_S = 1.5  # An idle worker asks for messages at least once a second.
_SECOND_LOOK_S = 0.3
_EXPLAINED_QUEUES = 5


class Queues:
    def __init__(self, redis: Redis, keys: Keys, delayed: Delayed) -> None:
        self._redis, self._keys, self._delayed = redis, keys, delayed
        self._heads, self._fetched = Heads(), FetchedMessages(redis, keys)
        self._delays: dict[str, Delays] = {}

    def note_heads(self, reading: Reading) -> bool:
        """Watches for a moment any backlog that is new to it. True if it did, so that `reading` is old."""
        lines = reading.lines()
        new = {name: line for name, line in lines.items() if line.head and not self._heads.is_known(name)}
        self._heads.note({name: line.head for name, line in lines.items()})
        beating = {each for each, at in reading.beats.items() if reading.now - at <= BEATING_WITHIN_S}
        if not (new and beating):
            return False
        unclaimed = [name for name, line in new.items() if beating.isdisjoint(line.fetched)]
        self._heads.await_moves(list(new), self._read_heads, _SECOND_LOOK_S)
        self._heads.await_moves(unclaimed, self._read_heads, _TAKEN_WITHIN_S - _SECOND_LOOK_S)
        return True

    def read(self, reading: Reading, workers: dict[str, Worker]) -> list[Queue]:
        now, fetched = reading.now, self._fetched.read(reading, workers)
        self._delays = self._delayed.read(
            {name: each.delayed.stored for name, each in reading.queues.items()}, now
        )
        heads = read_messages(
            self._redis,
            {
                self._keys.bodies(name): [each.ready.head]
                for name, each in reading.queues.items()
                if each.ready.head
            },
        )
        queues = []
        for name, own in reading.queues.items():
            head = heads.get(own.ready.head or "")
            queue = self._queue(name, own, fetched[name], head.earliest_queued_at if head else None, now)
            self._add_workers(queue, own, workers)
            queues.append(queue)
        return queues

    def name_top_retries(self, queues: list[Queue], now: float) -> None:
        for queue in nlargest(_EXPLAINED_QUEUES, queues, key=lambda each: each.failed or 0):
            messages = self._delays.get(queue.name, Delays()).last_failed
            name_top_retry(queue, [each.job(queue.name, "failed", now) for each in messages])

    def _queue(self, name: str, own: Contents, fetched: Fetched, head_at: float | None, now: float) -> Queue:
        delays, fetched_s = self._delays.get(name, Delays()), parsing.since(fetched.latest_queued_at, now)
        # A message that was delayed looks older than its wait. It came after all those that are fetched.
        wait_s = head_at and least(parsing.since(head_at, now), fetched_s, self._heads.empty_s(name))
        return Queue(
            name,
            pending=own.ready.waiting,
            scheduled=delays.scheduled,
            failed=delays.failed,
            dead=own.dead,
            oldest_wait_s=max(wait_s or 0, delays.overdue_s) if delays.overdue_s else wait_s,
            claimable_wait_s=wait_s,
            last_start_s=least(self._heads.moved_s(name), fetched_s),
            newest_dead_s=parsing.since(own.last_death_at, now),
            running=fetched.oldest,
            recent=Activity(RECENT_S, failed=delays.recently_failed + own.recently_dead),
        )

    def _add_workers(self, queue: Queue, own: Contents, workers: dict[str, Worker]) -> None:
        serving = [each for each in workers.values() if queue.name in each.queues and each.status == "active"]
        queue.processing = sum(own.ready.fetched.get(each.id, 0) for each in serving)
        if stranded := sum(_stranded(own, workers).values()):
            queue.other_states = {"stranded": stranded}
        if any(map(is_beating, serving)):
            queue.workers = len(serving)
            queue.idle_workers = sum(each.id not in own.ready.fetched for each in serving if is_beating(each))
        elif serving:
            # Killed, or held up by a call that blocks its every thread. Only time will tell.
            queue.running = queue.last_start_s = None
        else:
            is_ignored = any(self._heads.still_s(line) >= _TAKEN_WITHIN_S for line in own.lines(queue.name))
            if is_ignored or not any(map(is_beating, workers.values())):
                queue.workers = queue.idle_workers = 0

    def _read_heads(self, lines: list[str]) -> dict[str, str | None]:
        heads = self._redis.run([("LINDEX", self._keys.ids(line), 0) for line in lines])
        return dict(zip(lines, heads, strict=True))


def stranded_alerts(reading: Reading, workers: dict[str, Worker]) -> list[Alert]:
    alerts = []
    for name, own in reading.queues.items():
        if stranded := _stranded(own, workers):
            silent_s = max(workers[each].last_seen_s or 0 for each in stranded)
            message = (
                f"{name}: {plural(sum(stranded.values()), 'message')} stranded with "
                f"{plural(len(stranded), 'dead worker')} for {duration(silent_s)}; "
                "a live one takes them back only by chance, in about 17m if it is idle"
            )
            alerts.append(Alert("stuck", "warning", name, message, firing_s=silent_s))
    return alerts


def _stranded(own: Contents, workers: dict[str, Worker]) -> dict[str, int]:
    """By worker."""
    return {
        each: own.ready.fetched.get(each, 0) + own.delayed.fetched.get(each, 0)
        for each in {*own.ready.fetched, *own.delayed.fetched}
        if workers[each].status == "stale"
    }
