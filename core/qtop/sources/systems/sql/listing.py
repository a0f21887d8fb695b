"""Pages through jobs. SQL narrows them down, and what is left is tested as masking would show it."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from qtop.job_filters import is_named
from qtop.model import Job, JobFilter, JobPage
from qtop.sources.support.paging import BadCursor, matches, page_of
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.jobs import Selection, job_columns, job_of, selections, stored_id
from qtop.sources.systems.sql.layout import NULL, Layout
from qtop.sources.systems.sql.workers import worker_names

_BATCH = 500
_ID_BATCH = 10_000
_YEAR_9999 = 253_370_764_800


class _Position(Struct, array_like=True):
    """After the row with this sort key and id, so that jobs which come and go shift no page."""

    selection: int
    key: str | None = None
    id: str | None = None
    queue: str | None = None

    def cursor(self) -> str:
        return msgspec.json.encode(self).hex()


def wanted_selections(database: Database, layout: Layout, wanted: JobFilter) -> dict[int, Selection]:
    states = wanted.states or (("failed", "dead") if wanted.cause else None)
    everything = enumerate(selections(database, layout))
    return {number: each for number, each in everything if states is None or each.state in states}


def read_page(
    database: Database, layout: Layout, wanted: JobFilter, limit: int, cursor: str | None
) -> JobPage:
    position, batch = _position(cursor), limit + 1 if is_exact(wanted) else _BATCH
    return page_of(_scan(database, layout, wanted, position, batch), wanted, limit, position.cursor)


def read_ids(database: Database, layout: Layout, wanted: JobFilter) -> list[str]:
    needs_text = bool(wanted.search or wanted.cause)
    if not needs_text:
        layout = replace(layout, rows=[replace(rows, payload=NULL, error=NULL) for rows in layout.rows])
    jobs = _scan(database, layout, wanted, _Position(0), _BATCH if needs_text else _ID_BATCH)
    return [str(job.id) for job in jobs if matches(job, wanted)]


def is_exact(wanted: JobFilter) -> bool:
    """Whether SQL alone finds just these jobs."""
    return wanted == JobFilter(wanted.states, wanted.queue)


def _position(cursor: str | None) -> _Position:
    try:
        return msgspec.json.decode(bytes.fromhex(cursor), type=_Position) if cursor else _Position(0)
    except (ValueError, msgspec.DecodeError):
        raise BadCursor from None


def _scan(
    database: Database, layout: Layout, wanted: JobFilter, position: _Position, batch: int
) -> Iterator[Job]:
    """`position` is moved along, to be always just before the job that was yielded."""
    now, names = database.clock(), worker_names(database, layout)
    for number, selection in wanted_selections(database, layout, wanted).items():
        if number > position.selection:
            position.selection, position.key, position.id = number, None, None
        conditions = [selection.where, *_narrowing(database, selection, wanted, names)]
        while number == position.selection:
            rows = database.select(_query(database, layout, selection, conditions, position, batch))
            for row in rows:
                job = job_of(layout, row, now)
                job.worker_name = names.get(row.worker)
                yield job
                position.key, position.id, position.queue = row.sort_key, row.id, row.queue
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
    unique = [rows.id, rows.queue] if layout.has_ids_per_queue else [rows.id]
    if after.id is not None:
        last_id = stored_id(layout, after.id) or database.literal(after.id)
        row, last = ", ".join(unique), last_id
        if layout.has_ids_per_queue:
            last += f", {database.literal(after.queue or '')}"
        if after.key is None:
            conditions.append(f"{key} IS NOT NULL OR ({row}) {beyond} ({last})")
        else:
            last_key = last_id if key == rows.id else database.literal(after.key)
            conditions.append(f"{key} {beyond}= {last_key} AND ({key}, {row}) {beyond} ({last_key}, {last})")
    order = ", ".join(f"{column} {direction}" for column in unique)
    if key != rows.id:
        order = f"{key} {direction} NULLS FIRST, {order}"
    where = f"({') AND ('.join(conditions)})"
    ids = f"SELECT {rows.id} FROM {rows.table} WHERE {where} ORDER BY {order} LIMIT {batch}"
    # The page's ids come first, or every column would be worked out for every row that is sorted.
    return f"""SELECT {job_columns(database, selection, whole=False)}, {database.text(key)} AS sort_key
        FROM {rows.table} WHERE ({where if layout.has_ids_per_queue else selection.where})
        AND {rows.id} {database.among(ids)} ORDER BY {order} LIMIT {batch}"""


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
