"""Spirion's scan queues: one PostgreSQL table for each scan, counted by status."""

import re
import time
from typing import Any

from qtop.config import Settings
from qtop.errors import QtopError, Unavailable
from qtop.model import Alert, Capabilities, Queue, Snapshot, Summary, total
from qtop.sources.base import Source
from qtop.stores.postgres.connecting import Connection, connect, explain, translated
from qtop.targets import Target
from qtop.text import timestamp

# isort: split
import psycopg  # After `stores.postgres`, which names the extra if it is missing.

_DEFAULT_PORT = 5433
_PLAIN_TABLE = "search_queue"
_PREFIX = "search_queue_"
_STATES = {"0": "pending", "1": "processing", "2": "processed", "3": "failed", "4": "dead"}
_POLL_BUDGET_S = 30

# Not information_schema: it hides what the role may not read, and a missing grant would look like no scans.
_TABLES = r"""
    SELECT relname FROM pg_catalog.pg_class
    WHERE relnamespace = to_regnamespace('public') AND relkind IN ('r', 'p') AND NOT relispartition
      AND (relname = 'search_queue' OR relname LIKE 'search\_queue\__%')
    ORDER BY relname
"""
# Local to the transaction, so that they hold behind PgBouncer. Row security would hide rows without a word.
_LIMITS = """
    SELECT set_config('statement_timeout', %s, true), set_config('lock_timeout', '2s', true),
           set_config('row_security', 'off', true)
"""
_COUNTS = "SELECT status::text, count(*) FROM {} AS scan GROUP BY scan.status ORDER BY scan.status LIMIT 100"


class SpirionSource(Source):
    name = "Spirion"
    default_interval_ms = 60_000  # The vendor's advice: counting scans each table.

    def __init__(self, target: Target) -> None:
        self._target = target

    def capabilities(self) -> Capabilities:
        return Capabilities()

    def poll(self) -> Snapshot:
        deadline = time.monotonic() + _POLL_BUDGET_S
        queues: list[Queue] = []
        faults: dict[str, QtopError] = {}
        # A connection for each poll: polls are rare, and the password rotates.
        with translated(self._target), connect(self._target, _url(self._target.address)) as connection:
            connection.read_only, connection.prepare_threshold = True, None
            [(now,)] = _select(connection, "SELECT extract(epoch FROM now())::float8", deadline)
            tables = [table for (table,) in _select(connection, _TABLES, deadline)]
            for table in (table for table in tables if table != _PLAIN_TABLE):
                scan = table.removeprefix(_PREFIX)
                try:
                    queues.append(_queue(scan, _count(connection, table, deadline)))
                except psycopg.errors.UndefinedTable:
                    continue  # The scan ended a moment ago.
                except psycopg.Error as error:
                    if connection.broken:
                        raise
                    queues.append(Queue(scan))
                    faults[scan] = explain(error, self._target)
        if faults and len(faults) == len(queues):
            raise next(iter(faults.values()))
        alerts = [Alert("store", "critical", scan, f"{scan}: {fault}") for scan, fault in faults.items()]
        if not tables:
            message = "no search_queue tables: either no scan is running, or this is not Spirion's database"
            alerts.append(Alert("store", "warning", None, message))
        return Snapshot(
            timestamp=timestamp(now),
            kind="spirion",
            summary=Summary(active_jobs=total([queue.processing for queue in queues])),
            workers=None,
            queues=queues,
            alerts=alerts,
        )


def open_source(target: Target, settings: Settings) -> SpirionSource:
    return SpirionSource(target)


def _url(address: str) -> str:
    url = address.replace("spirion:", "postgresql:", 1)
    has_port = re.match(r"postgresql://[^/?]*:\d+(?:[/?]|$)|.*[?&]port=", url)
    return url if has_port else f"{url}{'&' if '?' in url else '?'}port={_DEFAULT_PORT}"


def _count(connection: Connection, table: str, deadline: float) -> list[Any]:
    query = psycopg.sql.SQL(_COUNTS).format(psycopg.sql.Identifier("public", table))
    return _select(connection, query.as_string(connection), deadline)


def _select(connection: Connection, query: str, deadline: float) -> list[Any]:
    left_ms = int((deadline - time.monotonic()) * 1000)
    if left_ms <= 0:
        raise Unavailable(f"Counting Spirion's scan tables took more than {_POLL_BUDGET_S}s.")
    connection.reply_timeout_s = left_ms // 1000 + 2  # A hung server enforces no statement_timeout.
    with connection.transaction():
        connection.execute(_LIMITS, [str(left_ms)])
        return connection.execute(query).fetchall()


def _queue(scan: str, rows: list[tuple[str | None, int]]) -> Queue:
    counts = {"null" if status is None else status: found for status, found in rows}
    known: dict[str, Any] = {state: counts.pop(code, 0) for code, state in _STATES.items()}
    return Queue(scan, **known, other_states={f"status {code}": found for code, found in counts.items()})
