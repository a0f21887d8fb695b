"""Wakes a supervisor by LISTEN. It only saves time: behind a pooler nothing arrives, and it polls."""

import time
from collections.abc import Callable

import psycopg

from qtop.errors import QtopError
from qtop.stores.postgres.connecting import Connection

CHANNEL = "qtop"

_POLL_S = 0.09
_RECONNECT_S = 5


class NotifyListener:
    def __init__(self, connect: Callable[[], Connection], writer_pid: Callable[[], int | None]) -> None:
        """`writer_pid` gives the server process that this supervisor writes through, if it has its own."""
        self._connect = connect
        self._writer_pid = writer_pid
        self._connection: Connection | None = None
        self._poll_at = self._connect_at = 0.0

    def fileno(self) -> int | None:
        return self._connection.fileno() if self._connection else None

    def has_changes(self) -> bool:
        now = time.monotonic()
        try:
            notified = self._drain(now)
        except (psycopg.Error, QtopError):
            self.close()
            notified = False
        if self._connection is None and now >= self._poll_at:
            self._poll_at = now + _POLL_S
            return True
        return notified

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _drain(self, now: float) -> bool:
        if self._connection is None:
            if now < self._connect_at or not self._writer_pid():
                return False
            self._connect_at = now + _RECONNECT_S
            self._connection = self._connect()
            with self._connection.expecting_reply():
                self._connection.execute(f"LISTEN {CHANNEL}")
            return True
        libpq = self._connection.pgconn
        libpq.consume_input()
        return bool({each.be_pid for each in iter(libpq.notifies, None)} - {self._writer_pid()})
