"""RabbitMQ's own queues, and what each is for. The broker does not know, so it is told by convention."""

import re
from typing import Any, Literal

from msgspec import Struct

from qtop.sources.support import parsing
from qtop.sources.systems.rabbitmq.api import Row

Role = Literal["work", "dead letters", "delay", "possible delay", "celery delay", "private", "stream"]
Place = tuple[str, str]  # A vhost and a name.

_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PRIVATE = re.compile(rf".*\.pidbox|celeryev\..*|amq\.gen-.*|{_UUID}|[0-9a-f]{{32}}|aliveness-test")
_CELERY_DELAY = re.compile(r"(.*_)?celery_delayed_\d+")
_DEAD = re.compile(
    r"(?i)(^|[\W_])(dlq|dlx|dead|dead_?letters?|poison|parking_?lot)($|[\W_])"
    r"|[\W_](xq|errors?|failed|skipped)$|^failed$"
)
_DELAY = re.compile(r"(?i)retry|delay|backoff")
_DELAY_IF_EXPIRING = re.compile(r"(?i)wait|defer|schedul")
_DOWN = "down", "crashed", "stopped", "minority"


class BrokerQueue(Struct):
    vhost: str
    name: str
    row: Row

    @property
    def place(self) -> Place:
        return self.vhost, self.name

    @property
    def trouble(self) -> str | None:
        """Its state, if it can neither take nor deliver messages in it."""
        state = parsing.text(self.row.get("state"))
        return state if state in _DOWN else None

    @property
    def ready(self) -> int | None:
        """Unknown until the broker's first statistics of a new queue."""
        return self._count("messages_ready")

    @property
    def unacknowledged(self) -> int | None:
        return self._count("messages_unacknowledged")

    @property
    def consumers(self) -> int | None:
        return self._count("consumers")

    @property
    def is_dramatiq(self) -> bool:
        return parsing.text(self._setting("dead-letter-routing-key")) == f"{self.name}.XQ"

    @property
    def is_named_dead(self) -> bool:
        return bool(_DEAD.search(self.name))

    @property
    def role(self) -> Role:
        if self.row.get("type") == "stream":
            return "stream"
        if _CELERY_DELAY.fullmatch(self.name):
            return "celery delay"
        is_temporary = self.row.get("auto_delete") is True or self._setting("expires") is not None
        if self.row.get("exclusive") is True or (is_temporary and _PRIVATE.fullmatch(self.name)):
            return "private"
        # One that has been consumed is a work queue that has lost its consumers, whatever its name.
        if self.consumers or self.is_dramatiq or self.counter("deliver", "deliver_no_ack"):
            return "work"
        if self.is_named_dead:
            return "dead letters"
        if self._setting("dead-letter-exchange") is None:
            return "work"
        if self._setting("message-ttl") is None:  # Each message may have its own, which the API hides.
            return "possible delay" if _DELAY.search(self.name) else "work"
        return "delay" if _DELAY.search(self.name) or _DELAY_IF_EXPIRING.search(self.name) else "work"

    def counter(self, *names: str) -> int:
        """Their sum. The broker leaves out a counter until its first use."""
        stats = parsing.record(self.row.get("message_stats"))
        return sum(parsing.count(stats.get(name)) or 0 for name in names)

    def rate(self, *names: str) -> float:
        stats = parsing.record(self.row.get("message_stats"))
        details = (parsing.record(stats.get(f"{name}_details")) for name in names)
        return sum(parsing.number(each.get("rate")) or 0 for each in details)

    def _count(self, column: str) -> int | None:
        return None if self.trouble else parsing.count(self.row.get(column))

    def _setting(self, name: str) -> Any:
        by_policy = parsing.record(self.row.get("effective_policy_definition")).get(name)
        return parsing.record(self.row.get("arguments")).get(f"x-{name}", by_policy)


def place_of(row: Row) -> Place:
    return parsing.text(row.get("vhost")) or "/", parsing.text(row.get("name")) or "?"


def listed_queues(rows: list[Row]) -> dict[Place, BrokerQueue]:
    return {place_of(row): BrokerQueue(*place_of(row), row) for row in rows}
