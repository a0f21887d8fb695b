"""A PostgreSQL database that holds another system's jobs."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from qtop.errors import Refused
from qtop.sources.support.sql import QueryFailed, open_connection, run_query
from qtop.sources.systems.sql.database import (
    USUAL_LIMIT_S,
    Database,
    Duplicate,
    NotGranted,
    QueryTimedOut,
    Table,
)
from qtop.stores.postgres.connecting import Connection, translated
from qtop.targets import Target

# isort: split
import psycopg  # After `stores.postgres`, which names the extra if it is missing.

# Not information_schema: it hides what the role may not read, and a missing grant would look like no queue.
_TABLES = """
    SELECT nspname, relname,
        (SELECT json_object_agg(attname, format_type(atttypid, NULL)) FROM pg_catalog.pg_attribute
         WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
        has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid) AS is_readable
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v') AND NOT relispartition AND relpersistence <> 't' AND relname ~ {}
    ORDER BY nspname, relname
"""
_LONG_IDS = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{6,}"


class Postgres(Database):
    kind = "postgresql"
    now = "now()"

    def __init__(self, target: Target, url: str) -> None:
        self._target, self._url, self.label = target, url, target.label
        self._idle: list[Connection] = []

    def select(self, query: str, limit_s: float = USUAL_LIMIT_S) -> list[Any]:
        with translated(self._target):
            # The server, or a pooler, may have dropped a connection while it was idle.
            with suppress(IndexError, _Dropped):
                return self._select_on(self._idle.pop(), query, limit_s, was_idle=True)
            return self._select_on(open_connection(self._target, self._url), query, limit_s)

    def _select_on(
        self, connection: Connection, query: str, limit_s: float, *, was_idle: bool = False
    ) -> list[Any]:
        try:
            return run_query(connection, self._target, query, limit_s)
        except QueryFailed as failed:
            if failed.lacks_grant:
                raise NotGranted(str(failed), connection.info.user) from None
            raise QueryTimedOut(self.label, limit_s) if failed.timed_out else failed.reason from None
        except psycopg.OperationalError as error:
            raise _Dropped if was_idle and "no reply" not in str(error) else error from None
        finally:
            if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle.append(connection)
            else:
                connection.close()

    def change(self, statement: str) -> int:
        with translated(self._target), open_connection(self._target, self._url, writes=True) as connection:
            try:
                return len(run_query(connection, self._target, statement, USUAL_LIMIT_S, writes=True))
            except QueryFailed as failed:
                if failed.is_denied:
                    raise Refused(
                        f"{failed} To change anything, connect as the application's role."
                    ) from None
                raise Duplicate() if failed.breaks_uniqueness else failed.reason from None

    def tables(self, endings: Collection[str]) -> list[Table]:
        rows = self.select(_TABLES.format(self.literal(f"({'|'.join(endings)})$")))
        return [Table(row.nspname, row.relname, row.columns or {}, row.is_readable) for row in rows]

    def has_function(self, schema: str, name: str) -> bool:
        return bool(
            self.select(
                f"""SELECT 1 AS found FROM pg_catalog.pg_proc
                JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
                WHERE nspname = {self.literal(schema)} AND proname = {self.literal(name)}"""
            )
        )

    def address(self, system: str, options: dict[str, str]) -> str:
        url = f"{system}+postgresql:{self._url.partition(':')[2]}"
        return f"{url}{'&' if '?' in url else '?'}{urlencode(options, quote_via=quote)}" if options else url

    def ago(self, seconds: float) -> str:
        return f"(now() - interval '{seconds} seconds')"

    def epoch(self, time: str) -> str:
        return f"date_part('epoch', CAST({time} AS timestamptz))"

    def among(self, query: str) -> str:
        return f"= ANY (ARRAY({query}))"  # With IN, the planner may scan the table a second time.

    def without_ids(self, text: str) -> str:
        return f"regexp_replace({text}, '{_LONG_IDS}', '0', 'g')"

    def _quoted(self, text: str) -> str:
        return "E" + super()._quoted(text.replace("\\", "\\\\"))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


class _Dropped(Exception):
    pass
