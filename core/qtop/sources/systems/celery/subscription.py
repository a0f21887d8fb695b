"""Hears what is published on Redis, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from qtop.errors import QtopError, Refused
from qtop.sources.support.redis import Redis

_RETRY_REFUSED_S = 60
_RECONNECT_QUIET_S = 60  # A connection that the network has dropped looks quiet too.
_LOOK_UP_S = 0.2


class Subscription:
    def __init__(self, redis: Redis, pattern: str, on_message: Callable[[bytes], None]) -> None:
        self.pattern = pattern
        self.began_at: float | None = None  # On the monotonic clock. None while it hears nothing.
        self._redis, self._on_message = redis, on_message
        self._thread: threading.Thread | None = None
        self._is_closed, self._retry_at = False, 0.0

    def ensure_subscribed(self) -> None:
        """Subscribe, unless that stands or was refused lately."""
        if self._is_closed or (self._thread and self._thread.is_alive()) or time.monotonic() < self._retry_at:
            return
        settled = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(settled,), name="qtop-celery", daemon=True)
        self._thread.start()
        settled.wait()

    def close(self) -> None:
        self._is_closed = True

    def _run(self, settled: threading.Event) -> None:
        try:
            with suppress(QtopError):  # The next poll meets the same fault, and reports it.
                while not self._is_closed:
                    self._listen(settled)
        finally:
            self.began_at = None
            settled.set()

    def _listen(self, settled: threading.Event) -> None:
        try:
            with self._redis.connection() as connection:
                connection.send_command("PSUBSCRIBE", self.pattern)
                connection.read_response()
                heard_at = time.monotonic()
                self.began_at = self.began_at or heard_at
                settled.set()
                while not self._is_closed and time.monotonic() < heard_at + _RECONNECT_QUIET_S:
                    if connection.can_read(_LOOK_UP_S):
                        self._on_message(connection.read_response(disable_decoding=True)[-1])
                        heard_at = time.monotonic()
                connection.disconnect()
        except Refused:
            self._retry_at = time.monotonic() + _RETRY_REFUSED_S
            raise
