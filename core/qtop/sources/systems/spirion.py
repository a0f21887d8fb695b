"""Spirion's scan queues: one PostgreSQL table for each scan, counted by status."""

import re
from typing import Any

from qtop.config import Settings
from qtop.errors import QtopError
from qtop.model import Alert, Capabilities, Queue, Snapshot, Summary, total
from qtop.sources.base import Source
from qtop.sources.support.sql import QueryFailed, SqlReader, sql_reader
from qtop.targets import Target
from qtop.text import timestamp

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
_COUNTS = """
    SELECT status::text AS code, count(*) AS jobs FROM {} AS scan
    GROUP BY scan.status ORDER BY scan.status LIMIT 100
"""


class SpirionSource(Source):
    name = "Spirion"
    default_interval_ms = 60_000  # The vendor's advice: counting scans each table.

    def __init__(self, target: Target) -> None:
        self._target = target

    def capabilities(self) -> Capabilities:
        return Capabilities()

    def poll(self) -> Snapshot:
        queues: list[Queue] = []
        faults: dict[str, QtopError] = {}
        with sql_reader(self._target, _url(self._target.address), _POLL_BUDGET_S) as reader:
            now = reader.now()
            tables = [row.relname for row in reader.select(_TABLES)]
            for table in (table for table in tables if table != _PLAIN_TABLE):
                scan = table.removeprefix(_PREFIX)
                try:
                    queues.append(_queue(scan, _count(reader, table)))
                except QueryFailed as failed:
                    if not failed.table_is_missing:  # A scan's table goes when it ends.
                        queues.append(Queue(scan))
                        faults[scan] = failed.reason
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


def _count(reader: SqlReader, table: str) -> dict[str, int]:
    """Rows by status code."""
    rows = reader.select(_COUNTS.format(reader.quoted("public", table)))
    return {"null" if row.code is None else row.code: row.jobs for row in rows}


def _queue(scan: str, counts: dict[str, int]) -> Queue:
    known: dict[str, Any] = {state: counts.pop(code, 0) for code, state in _STATES.items()}
    return Queue(scan, **known, other_states={f"status {code}": found for code, found in counts.items()})
