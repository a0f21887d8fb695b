"""Where Celery's transport keeps things, and which queues and workers its bindings name."""

import re

from msgspec import Struct

from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.patterns import starting_with
from qtop.sources.support.redis.scanning import KeyScan

PRIORITIES = range(10)
_USUAL_SEPARATOR = "\x06\x16"
_CONTROL, _EVENTS = "celery.pidbox", "celeryev"
# A binding is a routing key, a pattern that is mostly empty, and a queue, so the separator comes doubled.
_DOUBLED = re.compile(r"([^\w\s]+?)\1")


class Keys(Struct, frozen=True):
    prefix: str  # The transport's global_keyprefix.
    db: int

    def bindings(self, exchange: str) -> str:
        return f"{self.prefix}_kombu.binding.{exchange}"

    @property
    def unacked(self) -> str:
        return f"{self.prefix}unacked"

    @property
    def unacked_index(self) -> str:
        return f"{self.prefix}unacked_index"

    @property
    def control_channel(self) -> str:
        return f"{self.prefix}/{self.db}.{_CONTROL}"

    @property
    def events_pattern(self) -> str:
        return starting_with(f"{self.prefix}/{self.db}.{_EVENTS}/")


class Bindings(Struct):
    """What every read starts from."""

    prefix: str
    separator: str = _USUAL_SEPARATOR
    routes: dict[tuple[str, str], str] = {}  # From an exchange and a routing key to a queue.
    queues: set[str] = set()
    workers: set[str] = set()  # Killed ones linger.
    has_event_readers: bool = False
    is_empty: bool = True
    is_complete: bool = False

    def lists(self, queue: str) -> list[str]:
        """Its keys, in the order that workers take from them."""
        return [self.prefix + queue + (f"{self.separator}{step}" if step else "") for step in PRIORITIES]

    def queue_of(self, exchange: str | None, routing_key: str | None) -> str | None:
        return self.routes.get((exchange, routing_key or "")) if exchange else routing_key


class BindingsReader:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys
        self.scan = KeyScan(redis, keys.bindings("*").removeprefix(keys.prefix), prefix=keys.prefix)

    def read(self) -> Bindings:
        start = self._keys.bindings("")
        scanned = self.scan.keys()
        found = {key.removeprefix(start) for key in scanned} | {"celery", _CONTROL}
        exchanges = sorted(name for name in found if name == _CONTROL or not _is_internal(name))
        has_event_readers, *sets = self._redis.run(
            [("EXISTS", start + _EVENTS), *(("SMEMBERS", start + name) for name in exchanges)]
        )
        members = {name: sorted(each or ()) for name, each in zip(exchanges, sets, strict=True)}
        every = [*members[_CONTROL], *(member for each in members.values() for member in each)]
        bindings = Bindings(
            self._keys.prefix,
            _separator(every),
            has_event_readers=bool(has_event_readers),
            is_empty=not (every or has_event_readers),
            is_complete=self.scan.is_complete,
        )
        for exchange, each in members.items():
            for parts in (member.split(bindings.separator, 2) for member in each):
                if len(parts) < 3 or not parts[2]:
                    continue
                if exchange == _CONTROL:
                    bindings.workers.add(parts[2].removesuffix(f".{_CONTROL}"))
                elif not is_private(parts[2]):
                    bindings.queues.add(parts[2])
                    bindings.routes[exchange, parts[0]] = parts[2]
        return bindings


def is_private(queue: str) -> bool:
    """One that a single worker makes for itself, to hear broadcast tasks."""
    return queue.startswith("bcast.")


def _is_internal(exchange: str) -> bool:
    return exchange == _EVENTS or exchange.endswith(".pidbox")


def _separator(members: list[str]) -> str:
    if any(_USUAL_SEPARATOR in member for member in members):
        return _USUAL_SEPARATOR
    return next((found[1] for found in map(_DOUBLED.search, members) if found), _USUAL_SEPARATOR)
