"""Sends Redis many commands at once, and says in plain words why that failed."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import hiredis
import redis

from qtop.errors import BadInput, QtopError, Refused, Unavailable
from qtop.targets import Target
from qtop.text import cut

Command = tuple[str | int | float, ...]
Key = TypeVar("Key", bound=Hashable)

_TIMEOUT_S = 5
_COMMANDS_PER_TRIP = 2000


class Redis:
    """One database. Safe across threads; it connects at first use and again after a fault."""

    def __init__(self, target: Target, **defaults: str) -> None:
        """`defaults` are the options that the URL's query may set. Their values are then in `options`."""
        self._target = target
        self._pool: redis.ConnectionPool | None = None
        self._opening = threading.Lock()
        try:
            url = urlsplit(target.address)
            self.options = defaults | dict(parse_qsl(url.query, keep_blank_values=True))
            if len(self.options) > len(defaults) or not all(self.options.values()):
                raise ValueError
            self._connection_options = _connection_options(url, target.ca_file)
        except ValueError:
            query = "".join(f"[?{name}={value}]" for name, value in defaults.items())
            raise BadInput(
                f"{target.label} is not of the form {target.scheme}://[user@]host:6379/0{query}. "
                "Percent-encode any /, ? or # in a password."
            ) from None

    def run_groups(self, groups: Mapping[Key, Sequence[Command]]) -> dict[Key, list[Any]]:
        """Each group's replies, with all the groups sent together."""
        replies = iter(self.run([command for group in groups.values() for command in group]))
        return {key: list(islice(replies, len(group))) for key, group in groups.items()}

    def run(self, commands: Sequence[Command], *, as_bytes: bool = False) -> list[Any]:
        """The raw replies, in order. A key that holds the wrong type gives None."""
        if not commands:
            return []
        pool = self._open()
        try:
            connection: Any = pool.get_connection()
            try:
                return _exchange(connection, commands, as_bytes)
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
                password = self._connection_options["password"] or self._target.token()
                # A user without a password still has to log in, or Redis serves "default" in its place.
                if password is None and self._connection_options["username"]:
                    password = ""
                options: dict[str, Any] = {**self._connection_options, "password": password}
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
            scheme = self._target.scheme
            hint = "" if scheme.endswith("rediss") else f" If it needs TLS, use {scheme}s://."
            return Unavailable(f"{where} did not answer in {_TIMEOUT_S}s.{hint}")
        if isinstance(error, redis.InvalidResponse) or reason.startswith("unknown command"):
            return Unavailable(
                f"{self._target.label} does not answer as Redis 5 or later does. Check the port."
            )
        return Unavailable(f"Cannot use {where}: {reason}.")


def _exchange(connection: Any, commands: Sequence[Any], as_bytes: bool) -> list[Any]:
    # A redis.Pipeline costs several times as much for each command, which tells at 10,000 workers.
    replies: list[Any] = []
    for start in range(0, len(commands), _COMMANDS_PER_TRIP):
        batch = commands[start : start + _COMMANDS_PER_TRIP]
        connection.send_packed_command([b"".join(map(hiredis.pack_command, batch))])
        for _ in batch:
            try:
                replies.append(connection.read_response(disable_decoding=as_bytes))
            except redis.ResponseError as error:
                if not str(error).startswith("WRONGTYPE"):
                    raise
                replies.append(None)
    return replies


def _connection_options(url: SplitResult, ca_file: str | None) -> dict[str, Any]:
    if url.fragment or not url.hostname:
        raise ValueError
    options: dict[str, Any] = {
        "host": url.hostname,
        "port": 6379 if url.port is None else url.port,
        "db": int(url.path.strip("/") or 0),
        "username": url.username and unquote(url.username),
        "password": url.password and unquote(url.password),
        "protocol": 2,
        "socket_timeout": _TIMEOUT_S,
        "socket_connect_timeout": _TIMEOUT_S,
        "decode_responses": True,
        "encoding_errors": "replace",
    }
    if url.scheme.endswith("rediss"):
        options |= {"connection_class": redis.SSLConnection, "ssl_ca_certs": ca_file}
    return options
