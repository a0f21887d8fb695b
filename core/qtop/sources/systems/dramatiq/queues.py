"""Dramatiq's queues: their counts and waits, and who can be shown to serve them."""

from heapq import nlargest

from qtop.model import RECENT_S, Activity, Alert, Queue, Worker, greatest, least
from qtop.sources.support import parsing
from qtop.sources.support.heads import Heads
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.clients import list_clients
from qtop.sources.support.retries import name_top_retry
from qtop.sources.systems.dramatiq.delayed import DelayedCounts, DelayedMessages
from qtop.sources.systems.dramatiq.fetched import Fetched, FetchedMessages
from qtop.sources.systems.dramatiq.keys import Keys
from qtop.sources.systems.dramatiq.messages import read_messages
from qtop.sources.systems.dramatiq.reading import QueueCounts, Reading
from qtop.sources.systems.dramatiq.workers import BEATING_WITHIN_S, is_beating
from qtop.text import duration, plural

_TAKEN_WITHIN_S = 1.5  # An idle worker asks for messages at least once a second.
_SECOND_LOOK_S = 0.3
_EXPLAINED_QUEUES = 5


class Queues:
    def __init__(self, redis: Redis, keys: Keys, delayed: DelayedMessages) -> None:
        self._redis, self._keys, self._delayed = redis, keys, delayed
        self._heads, self._fetched = Heads(), FetchedMessages(redis, keys)
        self._delays: dict[str, DelayedCounts] = {}

    def note_heads(self, reading: Reading) -> list[str]:
        """Returns the backlogs that are new, and that some client may be working through."""
        heads = {name: each.head for name, each in reading.lists().items()}
        new = [name for name, head in heads.items() if head and not self._heads.is_known(name)]
        self._heads.note(heads)
        if not (new and _beating(reading)):
            return []
        if self._is_untouched(reading):
            self._heads.backdate(new, _TAKEN_WITHIN_S)
            return []
        return new

    def await_moves(self, backlogs: list[str], reading: Reading) -> None:
        """Waits longer for those that no client holds a part of, since an idle worker asks less often."""
        lists, beating = reading.lists(), _beating(reading)
        unclaimed = [name for name in backlogs if beating.isdisjoint(lists[name].fetched)]
        self._heads.await_moves(backlogs, self._read_heads, _SECOND_LOOK_S)
        self._heads.await_moves(unclaimed, self._read_heads, _TAKEN_WITHIN_S - _SECOND_LOOK_S)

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
            self._add_stranded_delay(queue, own, workers, now)
            queues.append(queue)
        return queues

    def name_top_retries(self, queues: list[Queue], now: float) -> None:
        for queue in nlargest(_EXPLAINED_QUEUES, queues, key=lambda each: each.failed or 0):
            messages = self._delays.get(queue.name, DelayedCounts()).last_failed
            name_top_retry(queue, [each.job(queue.name, "failed", now) for each in messages])

    def _queue(
        self, name: str, own: QueueCounts, fetched: Fetched, head_at: float | None, now: float
    ) -> Queue:
        delays, fetched_s = (
            self._delays.get(name, DelayedCounts()),
            parsing.since(fetched.latest_queued_at, now),
        )
        # A message that was delayed looks older than its wait. It came after all those that are fetched.
        wait_s = head_at and least(parsing.since(head_at, now), fetched_s, self._heads.empty_s(name))
        # A message was fetched after it was queued. If that was long ago, it does not show a recent start.
        start_s = fetched_s if (fetched_s or 0) <= RECENT_S else None
        return Queue(
            name,
            pending=own.ready.waiting,
            scheduled=delays.scheduled,
            failed=delays.failed,
            dead=own.dead,
            oldest_wait_s=greatest(wait_s, delays.overdue_s),
            claimable_wait_s=wait_s,
            last_start_s=least(self._heads.moved_s(name), start_s),
            newest_dead_s=parsing.since(own.last_death_at, now),
            running=fetched.oldest,
            recent=Activity(RECENT_S, failed=delays.recently_failed + own.recently_dead),
        )

    def _add_workers(self, queue: Queue, own: QueueCounts, workers: dict[str, Worker]) -> None:
        serving = [each for each in workers.values() if queue.name in each.queues and each.status == "active"]
        queue.processing = sum(own.ready.fetched.get(each.id, 0) for each in serving)
        if stranded := sum(_stranded(own, workers).values()):
            queue.other_states = {"stranded": stranded}
        if any(map(is_beating, serving)):
            queue.workers = len(serving)
            queue.idle_workers = sum(each.id not in own.ready.fetched for each in serving if is_beating(each))
        elif serving:
            # Killed, or blocked in every thread. Which is unknown until it beats again or goes stale.
            queue.running = queue.last_start_s = None
        else:
            is_ignored = any(self._heads.still_s(name) >= _TAKEN_WITHIN_S for name in own.lists(queue.name))
            if is_ignored or not any(map(is_beating, workers.values())):
                queue.workers = queue.idle_workers = 0

    def _add_stranded_delay(
        self, queue: Queue, own: QueueCounts, workers: dict[str, Worker], now: float
    ) -> None:
        """Only the worker that holds a delayed message queues it, so a dead one leaves it overdue."""
        holder = next(
            (workers[each] for each in own.delayed.fetched if workers[each].status == "stale"), None
        )
        if holder and self._delays.get(queue.name, DelayedCounts()).overdue_s:
            queue.running = [*(queue.running or ()), *self._fetched.one_delayed(queue.name, holder, now)]

    def _is_untouched(self, reading: Reading) -> bool:
        """Whether no client has sent or asked for a message for as long as `await_moves` would wait.

        Heartbeats are on each client's own clock, so Redis must agree. Each of those calls is a script.
        """
        if reading.now - max(reading.beats.values()) < _TAKEN_WITHIN_S:
            return False
        clients = list_clients(self._redis, " cmd=eval")
        # Redis subtracts whole seconds, so an idle time may be up to one too long.
        return clients is not None and all(
            (parsing.number(client.get("idle")) or 0) - 1 >= _TAKEN_WITHIN_S for client in clients
        )

    def _read_heads(self, lists: list[str]) -> dict[str, str | None]:
        heads = self._redis.run([("LINDEX", self._keys.ids(name), 0) for name in lists])
        return dict(zip(lists, heads, strict=True))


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


def _beating(reading: Reading) -> set[str]:
    return {each for each, at in reading.beats.items() if reading.now - at <= BEATING_WITHIN_S}


def _stranded(own: QueueCounts, workers: dict[str, Worker]) -> dict[str, int]:
    """By worker."""
    return {
        each: own.ready.fetched.get(each, 0) + own.delayed.fetched.get(each, 0)
        for each in {*own.ready.fetched, *own.delayed.fetched}
        if workers[each].status == "stale"
    }
