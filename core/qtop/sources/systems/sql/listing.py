"""Pages through jobs. SQL narrows them down, and what is left is tested as masking would show it."""

import re
import time
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from qtop.errors import BadInput
from qtop.job_filters import is_named
from qtop.model import Job, JobFilter, JobPage
from qtop.sources.support.paging import matches
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.jobs import Selection, job_columns, job_of, selections, stored_id
from qtop.sources.systems.sql.layout import Layout
from qtop.sources.systems.sql.workers import worker_names

_BATCH = 500
_SEARCH_BUDGET_S = 5
_YEAR_9999 = 253_370_764_800


class _Position(Struct, array_like=True):
    """After the row with this sort key and id, so that jobs which come and go shift no page."""

    selection: int
    key: str | None = None
    id: str | None = None


def wanted_selections(database: Database, layout: Layout, wanted: JobFilter) -> dict[int, Selection]:
    states = wanted.states or (("failed", "dead") if wanted.cause else None)
    everything = enumerate(selections(database, layout))
    return {number: each for number, each in everything if states is None or each.state in states}


def read_page(
    database: Database, layout: Layout, wanted: JobFilter, limit: int, cursor: str | None
) -> JobPage:
    """A search that takes long ends its page early, with a cursor."""
    page, deadline = JobPage([]), time.monotonic() + _SEARCH_BUDGET_S
    is_exact = wanted == JobFilter(wanted.states, wanted.queue)
    passed = start = _position(cursor)
    for position, job in _scan(database, layout, wanted, start, limit + 1 if is_exact else _BATCH):
        is_wanted = is_exact or matches(job, wanted)
        if (is_wanted and len(page.jobs) >= limit) or (passed is not start and time.monotonic() > deadline):
            page.cursor = msgspec.json.encode(passed).hex()
            break
        passed = position
        if is_wanted:
            page.jobs.append(job)
    return page


def read_ids(database: Database, layout: Layout, wanted: JobFilter) -> list[str]:
    jobs = _scan(database, layout, wanted, _Position(0), 20 * _BATCH)
    return [str(job.id) for _, job in jobs if matches(job, wanted)]


def _position(cursor: str | None) -> _Position:
    try:
        return msgspec.json.decode(bytes.fromhex(cursor), type=_Position) if cursor else _Position(0)
    except (ValueError, msgspec.DecodeError):
        raise BadInput("That cursor does not come from this list. Start again from the first page.") from None


def _scan(
    database: Database, layout: Layout, wanted: JobFilter, start: _Position, batch: int
) -> Iterator[tuple[_Position, Job]]:
    now, names = database.clock(), worker_names(database, layout)
    for number, selection in wanted_selections(database, layout, wanted).items():
        position = start if number == start.selection else _Position(number)
        conditions = [selection.where, *_narrowing(database, selection, wanted, names)]
        while number >= start.selection:
            rows = database.select(_query(database, layout, selection, conditions, position, batch))
            for row in rows:
                position = _Position(number, row.sort_key, row.id)
                job = job_of(layout, row, now)
                job.worker_name = names.get(row.worker)
                yield position, job
            if len(rows) < batch:
                break


def _query(
    database: Database,
    layout: Layout,
    selection: Selection,
    narrowing: list[str],
    after: _Position,
    batch: int,
) -> str:
    rows = selection.rows
    has_ended = selection.state in ("processed", "dead", "cancelled")
    key = rows.order or (
        rows.ended if has_ended else rows.started if rows.stage == "processing" else rows.due
    )
    direction, beyond = ("DESC", "<") if has_ended else ("ASC", ">")
    conditions = list(narrowing)
    if after.id is not None:
        last_id = stored_id(layout, after.id) or database.literal(after.id)
        if after.key is None:
            conditions.append(f"{key} IS NOT NULL OR {rows.id} {beyond} {last_id}")
        else:
            last_key = last_id if key == rows.id else database.literal(after.key)
            conditions.append(
                f"{key} {beyond}= {last_key} AND ({key}, {rows.id}) {beyond} ({last_key}, {last_id})"
            )
    order = (
        f"{rows.id} {direction}"
        if key == rows.id
        else f"{key} {direction} NULLS FIRST, {rows.id} {direction}"
    )
    ids = f"""SELECT {rows.id} FROM {rows.table} WHERE ({") AND (".join(conditions)})
        ORDER BY {order} LIMIT {batch}"""
    # The page's ids come first, or every column would be worked out for every row that is sorted.
    return f"""SELECT {job_columns(database, selection, whole=False)}, {database.text(key)} AS sort_key
        FROM {rows.table} WHERE ({selection.where}) AND {rows.id} {database.among(ids)} ORDER BY {order}"""


def _narrowing(
    database: Database, selection: Selection, wanted: JobFilter, worker_names: dict[str, str]
) -> Iterator[str]:
    """Conditions that every wanted job meets."""
    rows = selection.rows
    if wanted.queue is not None:
        yield f"{rows.queue} = {database.literal(wanted.queue)}"
    yield from _containing([rows.task], wanted.task)
    named = [database.literal(key) for key, name in worker_names.items() if is_named(wanted.worker, name)]
    for has_id in _containing([rows.worker], wanted.worker):
        yield f"{has_id} OR CAST({rows.worker} AS text) IN ({', '.join(named) or 'NULL'})"
    yield from _containing([rows.id, rows.task, rows.payload, rows.error], wanted.search)
    if wanted.since is not None:
        since = database.at(min(max(0, wanted.since - 1), _YEAR_9999))
        yield " OR ".join(f"{each} >= {since}" for each in (rows.created, rows.started, rows.ended))


def _containing(columns: list[str], text: str | None) -> Iterator[str]:
    """Only ASCII letters and digits are sure to be spelled in a column as they are shown."""
    for word in (text or "").lower().split():
        for run in re.findall("[a-z0-9]+", word.rpartition(":")[2]):
            yield " OR ".join(f"lower(CAST({column} AS text)) LIKE '%{run}%'" for column in columns)
