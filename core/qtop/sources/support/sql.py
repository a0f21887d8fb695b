"""Queries on another system's PostgreSQL database that change nothing, and all end by one deadline."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qtop.errors import QtopError, Unavailable
from qtop.stores.postgres.connecting import Connection, connect, explain, translated
from qtop.targets import Target

# isort: split
import psycopg  # After `stores.postgres`, which names the extra if it is missing.

# Local to the transaction, so that they hold behind PgBouncer. Row security would hide rows without a word.
_LIMITS = """
    SELECT set_config('statement_timeout', %s, true), set_config('lock_timeout', '2s', true),
           set_config('row_security', 'off', true)
"""


class QueryFailed(QtopError):
    """One query failed, and the connection can take others."""

    def __init__(self, reason: QtopError, *, table_is_missing: bool) -> None:
        super().__init__(*reason.args)
        self.reason, self.table_is_missing = reason, table_is_missing


class SqlReader:
    def __init__(self, connection: Connection, target: Target, budget_s: float, deadline: float) -> None:
        self._connection, self._target = connection, target
        self._budget_s, self._deadline = budget_s, deadline

    def now(self) -> float:
        """Epoch seconds on the server's clock."""
        return float(self.select("SELECT extract(epoch FROM now())::float8 AS now")[0].now)

    def quoted(self, *names: str) -> str:
        """An identifier, such as a schema and a table, to put in a query."""
        return psycopg.sql.Identifier(*names).as_string(self._connection)

    def select(self, query: str) -> list[Any]:
        """The rows, with each column as an attribute. The query has a transaction of its own."""
        connection, left_ms = self._connection, int((self._deadline - time.monotonic()) * 1000)
        if left_ms <= 0:
            raise Unavailable(f"Reading {self._target.label} took more than {self._budget_s:g}s.")
        connection.reply_timeout_s = left_ms // 1000 + 2  # A hung server enforces no statement_timeout.
        try:
            with connection.expecting_reply(), connection.transaction():
                connection.execute(_LIMITS, [str(left_ms)])
                return connection.cursor(row_factory=psycopg.rows.namedtuple_row).execute(query).fetchall()
        except psycopg.Error as error:
            if connection.broken:
                raise
            is_missing = isinstance(error, psycopg.errors.UndefinedTable)
            raise QueryFailed(explain(error, self._target), table_is_missing=is_missing) from None


@contextmanager
def sql_reader(target: Target, url: str, budget_s: float) -> Iterator[SqlReader]:
    """A new read-only connection, so that a rotated password takes effect at once."""
    deadline = time.monotonic() + budget_s
    with translated(target), connect(target, url) as connection:
        connection.read_only = True
        connection.prepare_threshold = None  # Older PgBouncers lose prepared statements.
        try:
            yield SqlReader(connection, target, budget_s, deadline)
        except QueryFailed as failed:
            raise failed.reason from None
