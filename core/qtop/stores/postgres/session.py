"""One connection to a store, and what is known of the server behind it."""

from collections.abc import Sequence
from typing import Any

import psycopg

from qtop.stores.postgres.connecting import Connection

NOW = "extract(epoch FROM clock_timestamp())::float8"
# It changes when the store is made anew or restored, and its lanes may then be numbered otherwise.
LANES_OID = "'qtop.lanes'::regclass::oid::bigint"


class Session:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.lanes_oid: int | None = None
        self._cursor: psycopg.RawCursor[Any] = psycopg.RawCursor(connection)
        ((pid, level),) = self.script("SELECT pg_backend_pid(), current_setting('synchronous_commit')")
        self.synced_commit = "on" if level == "off" else level
        self.holds_unicode = connection.info.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")
        # A pooler gives out process ids of its own, and may lose prepared statements and LISTENs.
        self.is_pooled = pid != connection.info.backend_pid
        connection.prepare_threshold = None if self.is_pooled else 1

    def execute(self, sql: bytes, parameters: Sequence[object]) -> psycopg.RawCursor[Any]:
        with self.connection.expecting_reply():
            return self._cursor.execute(sql, parameters)

    def execute_many(self, sql: bytes, parameters: Sequence[Sequence[object]]) -> None:
        with self.connection.expecting_reply():
            self._cursor.executemany(sql, parameters)

    def script(self, sql: str) -> list[Any]:
        """Several statements in one round trip. Returns the last one's rows."""
        with self.connection.expecting_reply():
            self._cursor.execute(sql.encode(), prepare=False)
        while self._cursor.nextset():
            pass
        return self._cursor.fetchall() if self._cursor.description else []

    @property
    def is_in_transaction(self) -> bool:
        return self.connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE

    def is_alive(self) -> bool:
        """Finds a connection that the server has closed, before anything is risked on it."""
        try:
            for _ in range(2):  # The server's last message comes before the end of the stream.
                self.connection.pgconn.consume_input()
        except psycopg.OperationalError:
            return False
        return not self.connection.closed
