"""Where Dramatiq keeps things. A queue's delayed messages are in its ".DQ", and dead ones in its ".XQ"."""

from msgspec import Struct

DEFAULT_QUEUE = "default"


def delayed(queue: str) -> str:
    return f"{queue}.DQ"


def dead(queue: str) -> str:
    return f"{queue}.XQ"


class Keys(Struct, frozen=True):
    namespace: str

    @property
    def heartbeats(self) -> str:
        return f"{self.namespace}:__heartbeats__"

    def ids(self, queue: str) -> str:
        """A list, or for dead messages a sorted set."""
        return f"{self.namespace}:{queue}"

    def bodies(self, queue: str) -> str:
        return f"{self.namespace}:{queue}.msgs"

    def fetched(self, worker: str, queue: str) -> str:
        return f"{self.namespace}:__acks__.{worker}.{queue}"

    def queue_of(self, bodies: str) -> str | None:
        """None for a key of a namespace within this one: a queue's name has no colon."""
        name = bodies.removeprefix(self.ids("")).removesuffix(".msgs").removesuffix(".DQ").removesuffix(".XQ")
        return name if name and ":" not in name else None
