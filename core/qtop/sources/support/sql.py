"""Queries on another system's PostgreSQL database, each in a transaction of its own with a time limit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qtop.errors import QtopError, Unavailable
from qtop.stores.postgres.connecting import Connection, connect, explain, translated
from qtop.targets import Target

# isort: split
import psycopg  # After `stores.postgres`, which names the extra if it is missing.

# Local to the transaction, so that they hold behind PgBouncer. Row security would silently hide rows.
# Compiling a query that reads a large table takes longer than running it.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED {access};
    SELECT set_config('statement_timeout', '{limit_ms}', true), set_config('lock_timeout', '2s', true),
           set_config('row_security', 'off', true), set_config('TimeZone', 'UTC', true),
           set_config('DateStyle', 'ISO', true), set_config('jit', 'off', true)"""


class QueryFailed(QtopError):
    """One query failed, and the connection can take others."""

    def __init__(self, error: psycopg.Error, target: Target) -> None:
        self.reason = explain(error, target)
        super().__init__(*self.reason.args)
        self.table_is_missing = isinstance(error, psycopg.errors.UndefinedTable)
        self.timed_out = isinstance(error, psycopg.errors.QueryCanceled)
        self.is_denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
        # Row security has the same code, and no grant would help with it.
        self.lacks_grant = self.is_denied and error.diag.source_function != "check_enable_rls"
        self.breaks_uniqueness = isinstance(error, psycopg.errors.UniqueViolation)


def open_connection(target: Target, url: str, *, writes: bool = False) -> Connection:
    connection = connect(target, url, writes=writes)
    connection.prepare_threshold = None  # Older PgBouncers lose prepared statements.
    return connection


def run_query(
    connection: Connection, target: Target, query: str, limit_s: float, *, writes: bool = False
) -> list[Any]:
    """The rows, with each column as an attribute, in one round trip. Read-only unless it `writes`."""
    begin = _BEGIN.format(access="" if writes else "READ ONLY", limit_ms=max(1, int(limit_s * 1000)))
    connection.reply_timeout_s = int(limit_s) + 2  # A hung server enforces no statement_timeout.
    cursor = connection.cursor()
    with connection.expecting_reply():
        try:
            cursor.execute(f"{begin}; {query}; COMMIT")
        except psycopg.Error as error:
            if connection.broken:
                raise
            connection.rollback()
            raise QueryFailed(error, target) from None
    cursor.nextset()
    cursor.nextset()
    cursor.row_factory = psycopg.rows.namedtuple_row
    return cursor.fetchall()


class SqlReader:
    """Its queries change nothing, and all end by one deadline."""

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
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise Unavailable(f"Reading {self._target.label} took more than {self._budget_s:g}s.")
        return run_query(self._connection, self._target, query, left_s)


@contextmanager
def sql_reader(target: Target, url: str, budget_s: float) -> Iterator[SqlReader]:
    """A new connection, so that a rotated password takes effect at once."""
    deadline = time.monotonic() + budget_s
    with translated(target), open_connection(target, url) as connection:
        try:
            yield SqlReader(connection, target, budget_s, deadline)
        except QueryFailed as failed:
            raise failed.reason from None
