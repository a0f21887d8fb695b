"""Sends Redis many commands at once."""

import threading
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import hiredis
import redis

from qtop.sources.support.redis.errors import explain, unparsable_as_invalid
from qtop.sources.support.redis.pools import new_pool
from qtop.sources.support.redis.replies import Command as Command
from qtop.sources.support.redis.replies import is_well_formed
from qtop.sources.support.redis.urls import RedisUrl
from qtop.targets import Target

Key = TypeVar("Key", bound=Hashable)

_COMMANDS_PER_TRIP = 2000
_ASK_AGAIN_AFTER_S = 600  # Each refusal is an entry in the server's security log.
_PASSING_ERRORS = "BUSY", "TRYAGAIN", "MASTERDOWN"


class Redis:
    """One database. Safe across threads; it connects at first use and again after a fault."""

    def __init__(self, target: Target, **defaults: str) -> None:
        """`defaults` are the options that the URL's query may set. Their values are then in `options`."""
        self.target = target
        self._pool: redis.ConnectionPool | None = None
        self._opening = threading.Lock()
        self._has_answered = False
        self._refused_until: dict[Command, float] = {}
        self._url = RedisUrl.of(target, defaults)
        self.options, self.db = self._url.options, self._url.db

    def run_groups(self, groups: Mapping[Key, Sequence[Command]]) -> dict[Key, list[Any]]:
        """Each group's replies, with all the groups sent together."""
        replies = iter(self.run([command for group in groups.values() for command in group]))
        return {key: list(islice(replies, len(group))) for key, group in groups.items()}

    def run(
        self, commands: Sequence[Command], *, as_bytes: bool = False, tolerant: bool = False
    ) -> list[Any]:
        """The raw replies, in order. A key of the wrong type gives None; if `tolerant`, any refusal does."""
        if not commands:
            return []
        with self.connection() as connection:
            return _exchange(connection, commands, as_bytes, tolerant)

    def run_optional(self, command: Command) -> Any:
        """For a command that a server may withhold: None if it does. After a refusal it is seldom sent."""
        if time.monotonic() < self._refused_until.get(command, 0):
            return None
        with self.connection() as connection:
            try:
                return _exchange(connection, [command], as_bytes=False, tolerant=False)[0]
            except redis.ResponseError as error:
                if not str(error).startswith(_PASSING_ERRORS):
                    self._refused_until[command] = time.monotonic() + _ASK_AGAIN_AFTER_S
                return None

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """One of redis-py's, to be left with no reply on its way. An exception closes it."""
        try:
            with unparsable_as_invalid():
                pool = self._open()
                connection: Any = pool.get_connection()
            try:
                yield connection
                self._has_answered = True
            except BaseException:
                connection.disconnect()
                raise
            finally:
                pool.release(connection)
        except (redis.RedisError, OSError, UnicodeError) as error:
            if isinstance(error, redis.AuthenticationError):
                self.close()  # The next pool reads the token again.
            raise explain(error, self.target, has_answered=self._has_answered) from None

    def close(self) -> None:
        with self._opening:
            pool, self._pool = self._pool, None
        if pool:
            pool.disconnect(inuse_connections=False)

    def _open(self) -> redis.ConnectionPool:
        with self._opening:
            if self._pool is None:
                self._pool = new_pool(self._url, self._url.password or self.target.token())
            return self._pool


def _exchange(connection: Any, commands: Sequence[Any], as_bytes: bool, tolerant: bool) -> list[Any]:
    # A redis.Pipeline costs several times as much for each command, which matters at 10,000 workers.
    replies: list[Any] = []
    for start in range(0, len(commands), _COMMANDS_PER_TRIP):
        batch = commands[start : start + _COMMANDS_PER_TRIP]
        connection.send_packed_command([b"".join(map(hiredis.pack_command, batch))])
        with unparsable_as_invalid():
            replies += (_reply_to(command, connection, as_bytes, tolerant) for command in batch)
    return replies


def _reply_to(command: Command, connection: Any, as_bytes: bool, tolerant: bool) -> Any:
    try:
        reply = connection.read_response(disable_decoding=as_bytes)
    except redis.ResponseError as error:
        if tolerant or str(error).startswith("WRONGTYPE"):
            return None
        raise
    if not is_well_formed(command, reply):
        raise redis.InvalidResponse
    return reply
