"""Sends Redis many commands at once, and says in plain words why that failed."""

import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from qtop.errors import BadInput, QtopError, Refused, Unavailable, missing_extra
from qtop.targets import Target
from qtop.text import cut

try:
    import hiredis
    import redis
except ImportError:
    raise missing_extra("redis", "RQ") from None

Command = tuple[str | int | float, ...]

_TIMEOUT_S = 5
_COMMANDS_PER_TRIP = 2000
_SPELLING = "rq+redis://[user@]host:6379/0[?prefix=rq]"


class Redis:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._options, self.prefix = _parse(target)
        self._pool: redis.ConnectionPool | None = None
        self._opening = threading.Lock()

    def ask(self, commands: Sequence[Command]) -> list[Any]:
        """The raw replies, in order. A key that holds the wrong type gives None."""
        if not commands:
            return []
        pool = self._open()
        try:
            connection: Any = pool.get_connection()
            try:
                return _exchange(connection, commands)
            except BaseException:
                connection.disconnect()  # Replies are still on their way.
                raise
            finally:
                pool.release(connection)
        except (redis.RedisError, OSError, UnicodeError) as error:
            if isinstance(error, redis.AuthenticationError):
                self.close()  # The next pool reads the token again.
            raise self._explain(error) from None

    def close(self) -> None:
        with self._opening:
            pool, self._pool = self._pool, None
        if pool:
            pool.disconnect(inuse_connections=False)

    def _open(self) -> redis.ConnectionPool:
        with self._opening:
            if self._pool is None:
                password = self._options["password"] or self._target.token()
                # A user without a password still has to log in, or Redis serves "default" in its place.
                if password is None and self._options["username"]:
                    password = ""
                options: dict[str, Any] = {**self._options, "password": password}
                self._pool = redis.ConnectionPool(**options)
            return self._pool

    def _explain(self, error: Exception) -> QtopError:
        where, reason = f"Redis at {self._target.label}", cut(str(error).rstrip("."), 200)
        if isinstance(error, redis.AuthenticationError) or reason.startswith("AUTH"):
            # Not Redis's own words: those of a server that knows no AUTH repeat the password.
            return Refused(f"{where} refused the login. Check the user, and --token-file or QTOP_TOKEN.")
        if isinstance(error, redis.exceptions.NoPermissionError):
            return Refused(f"{where} refused: {reason}. Watching needs the ACL rules +@read +time +select.")
        if isinstance(error, redis.ReadOnlyError) or "read only replica" in reason:
            return Refused(f"{where} is a read-only replica.")
        if isinstance(error, redis.TimeoutError):
            return Unavailable(f"{where} did not answer in {_TIMEOUT_S}s. If it needs TLS, use rq+rediss://.")
        if isinstance(error, redis.InvalidResponse) or reason.startswith("unknown command"):
            return Unavailable(
                f"{self._target.label} does not answer as Redis 5 or later does. Check the port."
            )
        return Unavailable(f"Cannot use {where}: {reason}.")


def _exchange(connection: Any, commands: Sequence[Any]) -> list[Any]:
    # A redis.Pipeline costs several times as much for each command, which tells at 10,000 workers.
    replies: list[Any] = []
    for start in range(0, len(commands), _COMMANDS_PER_TRIP):
        batch = commands[start : start + _COMMANDS_PER_TRIP]
        connection.send_packed_command([b"".join(map(hiredis.pack_command, batch))])
        for _ in batch:
            try:
                replies.append(connection.read_response())
            except redis.ResponseError as error:
                if not str(error).startswith("WRONGTYPE"):
                    raise
                replies.append(None)
    return replies


def _parse(target: Target) -> tuple[dict[str, Any], str]:
    try:
        url = urlsplit(target.address)
        port, query = url.port, dict(parse_qsl(url.query, keep_blank_values=True))
        database, prefix = int(url.path.strip("/") or 0), query.pop("prefix", "rq").removesuffix(":")
        if query or url.fragment or not url.hostname or not prefix:
            raise ValueError
    except ValueError:
        raise BadInput(
            f"{target.label} is not of the form {_SPELLING}. Percent-encode any /, ? or # in a password."
        ) from None
    options: dict[str, Any] = {
        "host": url.hostname,
        "port": 6379 if port is None else port,
        "db": database,
        "username": url.username and unquote(url.username),
        "password": url.password and unquote(url.password),
        "protocol": 2,
        "socket_timeout": _TIMEOUT_S,
        "socket_connect_timeout": _TIMEOUT_S,
        "decode_responses": True,
        "encoding_errors": "replace",
    }
    if url.scheme.endswith("rediss"):
        options |= {"connection_class": redis.SSLConnection, "ssl_ca_certs": target.ca_file}
    return options, prefix
