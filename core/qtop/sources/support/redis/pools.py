"""Connection pools for a Redis on a port, on a unix socket, or behind Sentinel."""

from typing import Any

import redis

from qtop.errors import BadInput
from qtop.sources.support.redis.urls import RedisUrl
from qtop.text import cut

TIMEOUT_S = 5
_SENTINEL_TIMEOUT_S = 1  # The next one may answer.


def new_pool(url: RedisUrl, password: str | None) -> redis.ConnectionPool:
    options: dict[str, Any] = {
        "db": url.db,
        "username": url.user,
        # A user without a password still has to log in, or Redis serves "default" in its place.
        "password": "" if password is None and url.user else password,
        "protocol": 2,
        "socket_timeout": TIMEOUT_S,
        "socket_connect_timeout": TIMEOUT_S,
        "decode_responses": True,
        "encoding_errors": "replace",
        **(url.tls or {}),
    }
    if url.has_sentinels:
        return _pool_of_master(url, options)
    if url.socket:
        return redis.ConnectionPool(redis.UnixDomainSocketConnection, path=url.socket, **options)
    kind = redis.SSLConnection if url.tls else redis.Connection
    return redis.ConnectionPool(kind, host=url.hosts[0].name, port=url.hosts[0].port, **options)


def _pool_of_master(url: RedisUrl, options: dict[str, Any]) -> redis.ConnectionPool:
    from redis.sentinel import Sentinel, SentinelConnectionPool

    # The URL's login is the master's. Most sentinels need none, and refuse one.
    asking = {name: value for name, value in options.items() if name not in ("db", "username", "password")}
    asking |= {"ssl": bool(url.tls), "retry": None}
    asking |= dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_TIMEOUT_S)
    try:
        masters = _masters(url, asking)
    except redis.AuthenticationError:
        asking |= {"username": options["username"], "password": options["password"]}
        masters = _masters(url, asking)
    if (url.master or next(iter(masters), None)) not in masters or (not url.master and masters[1:]):
        known = cut(", ".join(masters), 200) or "none"
        raise BadInput(f"Name one of Sentinel's masters, as in ?master_name=NAME. It has: {known}.")
    sentinel = Sentinel([(host.name, host.port) for host in url.hosts], sentinel_kwargs=asking)
    return SentinelConnectionPool(url.master or masters[0], sentinel, ssl=bool(url.tls), **options)  # type: ignore[no-untyped-call]


def _masters(url: RedisUrl, asking: dict[str, Any]) -> list[str]:
    """By the first sentinel that answers."""
    for host in url.hosts:
        try:
            with redis.Redis(host.name, host.port, **asking) as sentinel:
                return sorted(sentinel.sentinel_masters())
        except (redis.ConnectionError, redis.TimeoutError) as error:
            if host is url.hosts[-1] or isinstance(error, redis.AuthenticationError):
                raise
    return []
