"""The connections that a Redis server lists."""

import re

from qtop.sources.support.redis import Redis

_FIELD = re.compile(r"(\S+?)=(\S*)")
_FROM_A_PRIMARY = re.compile(r" flags=\w*M")


def list_clients(redis: Redis, containing: str) -> list[dict[str, str]] | None:
    """The fields of each connection to this database whose line holds that text.

    None where CLIENT LIST is refused, or on a replica, which no worker connects to.
    """
    listing = redis.run_optional(("CLIENT", "LIST"))
    if not listing or _FROM_A_PRIMARY.search(listing):
        return None
    clients = (dict(_FIELD.findall(line)) for line in listing.splitlines() if containing in line)
    return [client for client in clients if client.get("db") == str(redis.db)]
