"""Tells Dramatiq's workers from its producers, whose heartbeats look the same."""

from collections import defaultdict

from msgspec import Struct

from qtop.model import Worker
from qtop.sources.support import parsing
from qtop.sources.systems.dramatiq.reading import STALE_AFTER_S, Reading

BEATING_WITHIN_S = 10
_IDLE_BEAT_S = 3  # An idle worker asks for messages at least once a second.
_PRODUCER_FOR_S = 60


class _Client(Struct):
    beat: float
    beat_seen_at: float | None = None  # When it was seen to advance, on Redis's clock.
    paused_at: float | None = None  # When it was last seen silent for longer than a worker ever is.
    queues: set[str] = set()  # Those that it has been seen to fetch from.


class Workers:
    def __init__(self) -> None:
        self._clients: dict[str, _Client] = {}

    def read(self, reading: Reading) -> dict[str, Worker]:
        """Those that have fetched messages, and those that beat as steadily as an idle worker does."""
        fetched: dict[str, int] = defaultdict(int)
        held: dict[str, set[str]] = defaultdict(set)
        for name, queue in reading.queues.items():
            for client_id in {*queue.ready.fetched, *queue.delayed.fetched}:
                held[client_id].add(name)
                fetched[client_id] += queue.ready.fetched.get(client_id, 0)
        now, workers = reading.now, {}
        self._clients = {
            each: self._clients.get(each) or _Client(beat) for each, beat in reading.beats.items()
        }
        for client_id, client in self._clients.items():
            if client.beat != reading.beats[client_id]:
                client.beat, client.beat_seen_at = reading.beats[client_id], now
            client.queues |= held.get(client_id, set())
            silent_s = parsing.since(max(client.beat, client.beat_seen_at or 0), now) or 0
            if silent_s > _IDLE_BEAT_S:
                client.paused_at = now
            is_steady = client.paused_at is None or now - client.paused_at > _PRODUCER_FOR_S
            # One that stops cleanly hands its messages back, and leaves only its last heartbeat.
            if client_id in held or (silent_s <= BEATING_WITHIN_S if client.queues else is_steady):
                workers[client_id] = Worker(
                    client_id,
                    name_of(client_id) + ("" if client.queues else " (idle, or a producer)"),
                    tuple(sorted(client.queues)),
                    "active" if silent_s <= STALE_AFTER_S else "stale",
                    active_jobs=fetched[client_id],
                    last_seen_s=silent_s,
                    jobs=(),
                )
        return workers


def name_of(worker_id: str) -> str:
    return worker_id[:8]


def is_beating(worker: Worker) -> bool:
    return (worker.last_seen_s or 0) <= BEATING_WITHIN_S
