"""Reads jobs from their rows."""

import re
from contextlib import suppress
from typing import Any
from uuid import UUID

from msgspec import Struct

from qtop.errors import BadInput
from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_times import dated
from qtop.sources.support.paging import LIST_ORDER
from qtop.sources.systems.sql.database import Database, selected
from qtop.sources.systems.sql.layout import NULL, Layout, Rows
from qtop.text import cut

_LONGEST_TEXT = 2**20
_TEXTS = "id", "queue", "task", "worker", "lock", "attempts", "max_attempts", "priority"
_TIMES = "created", "due", "started", "ended", "failed"


class Selection(Struct, frozen=True):
    """The jobs in one state among some rows."""

    state: State
    rows: Rows
    where: str

    @property
    def failed_at(self) -> str:
        return self.rows.ended if self.state == "dead" else self.rows.failed


def selections(database: Database, layout: Layout) -> list[Selection]:
    """In the order of a list. Held jobs show as scheduled."""
    found = []
    for rows in layout.rows:
        if rows.stage != "waiting":
            found.append(Selection("scheduled" if rows.stage == "held" else rows.stage, rows, rows.where))
            continue
        where, later, is_retry = f"({rows.where})", rows.later(database), f"coalesce({rows.is_retry}, false)"
        found.append(Selection("pending", rows, f"{where} AND NOT {later}"))
        found.append(Selection("scheduled", rows, f"{where} AND {later} AND NOT {is_retry}"))
        if rows.is_retry != "false":
            found.append(Selection("failed", rows, f"{where} AND {later} AND {is_retry}"))
    return sorted(found, key=lambda each: LIST_ORDER.index(each.state))


def job_columns(database: Database, selection: Selection, *, whole: bool) -> str:
    """What `job_of` reads. Lists leave out the trace and the result."""
    rows = selection.rows
    long = {"payload": rows.payload, "error": rows.error}
    long |= {"trace": rows.trace if whole else NULL, "result": rows.result if whole else NULL}
    return selected(
        {"state": f"'{selection.state}'"}
        | {name: database.text(getattr(rows, name)) for name in _TEXTS}
        | {name: database.text(shortened(value)) for name, value in long.items()}
        | {name: database.epoch(getattr(rows, name)) for name in _TIMES}
    )


def shortened(value: str) -> str:
    return f"substr(CAST({value} AS text), 1, {_LONGEST_TEXT})"


def job_of(layout: Layout, row: Any, now: float) -> Job:
    job = bare_job(layout, row, row.state)
    job.id, job.worker, job.lock = job_id(layout, row), row.worker, row.lock
    job.attempts, job.max_attempts = parsing.count(row.attempts), parsing.count(row.max_attempts)
    job.priority = _integer(row.priority)
    job.output = row.trace or job.output
    job.result = parsing.document(row.result.encode()) if row.result else None
    return dated(job, now, **{name: parsing.moment(getattr(row, name)) for name in _TIMES[:-1]})


def bare_job(layout: Layout, row: Any, state: State) -> Job:
    """With only what tells the cause of its failure."""
    job = Job(id="", task=row.task or "", queue=row.queue or "", state=state)
    if row.payload:
        job.args, job.kwargs = layout.call(row.payload)
    if row.error and state != "processed":
        job.error, trace = layout.failure(row.error)
        job.output = trace if trace and trace.strip() != job.error else None
    return job


def job_id(layout: Layout, row: Any) -> int | str:
    if layout.has_ids_per_queue:
        return f"{row.queue}:{row.id}"
    with suppress(ValueError, TypeError):
        return int(row.id) if layout.id_type == "integer" else str(UUID(row.id))
    return str(row.id or "")


def stored_id(layout: Layout, typed: str) -> str | None:
    """As SQL. None if no job could have this id."""
    if layout.id_type == "integer":
        return typed if re.fullmatch(r"[0-9]{1,18}", typed) else None
    with suppress(ValueError):
        return f"'{UUID(typed).hex if layout.id_type == 'hex' else UUID(typed)}'"
    return None


def stored_key(database: Database, layout: Layout, typed: str) -> str | None:
    """What an action is given for this job, as SQL. None if there can be no such job."""
    if not layout.has_ids_per_queue:
        return stored_id(layout, typed)
    if ":" not in typed and (job := read_job(database, layout, typed)):
        typed = str(job.id)
    queue, stored = _queue_and_id(database, layout, typed)
    return queue and stored and f"({queue}, CAST({stored} AS {layout.id_type}))"


def read_job(database: Database, layout: Layout, typed_id: str) -> Job | None:
    queue, wanted = _queue_and_id(database, layout, typed_id)
    if wanted is None:
        return None
    # In one statement, or a job that moved on between two would be missed.
    query = " UNION ALL ".join(
        f"""SELECT {job_columns(database, each, whole=True)} FROM {each.rows.table} WHERE ({each.where})
        AND {each.rows.id} = {wanted} AND {f"{each.rows.queue} = {queue}" if queue else "true"}"""
        for each in selections(database, layout)
    )
    rows = database.select(query)
    if layout.has_ids_per_queue and len(rows) > 1:
        choices = ", ".join(sorted(str(job_id(layout, row)) for row in rows))
        raise BadInput(f"Several queues have a job with that id. Choose one: {cut(choices, 400)}")
    return job_of(layout, rows[0], database.clock()) if rows else None


def _queue_and_id(database: Database, layout: Layout, typed: str) -> tuple[str | None, str | None]:
    queue, _, bare = typed.rpartition(":") if layout.has_ids_per_queue else ("", "", typed)
    return database.literal(queue) if queue else None, stored_id(layout, bare)


def _integer(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,15}", text) else None
