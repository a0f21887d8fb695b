"""The database backend of Django's tasks. It makes one attempt at each, and lists no workers."""

from qtop.sources.support import parsing
from qtop.sources.systems.sql.layout import NULL, Change, Layout, Rows, System, Tables
from qtop.sources.systems.sql.payloads import Call, plain_call

_TABLE = "django_tasks_database_dbtaskresult"
# "No delay" is the first day of 9999, shifted by the time zone, or null in older versions.
_IS_DELAYED = "run_after < '9998-01-01'"
_LATEST_ROWS = 5000
_SUCCEEDED = "status IN ('SUCCESSFUL', 'SUCCEEDED', 'COMPLETE')"


def _describe(tables: Tables) -> Layout:
    table, is_sqlite = tables[_TABLE], tables.database.kind == "sqlite"
    last_worker, attempts = "worker_ids->>-1", "jsonb_array_length(worker_ids)"
    is_list = "json_valid(worker_ids)" if is_sqlite else "jsonb_typeof(worker_ids) = 'array'"
    if is_sqlite:
        last_worker, attempts = "worker_ids->>'$[#-1]'", "json_array_length(worker_ids)"

    def from_workers(value: str) -> str:
        return f"CASE WHEN {is_list} THEN {value} END" if tables.has(_TABLE, "worker_ids") else NULL

    jobs = Rows(
        table=f"{table} j",
        queue="queue_name",
        task="task_path",
        payload="args_kwargs",
        error="traceback",
        result="return_value",
        attempts=from_workers(attempts),
        worker=from_workers(last_worker),
        created="enqueued_at",
        due=f"CASE WHEN {_IS_DELAYED} AND run_after > enqueued_at THEN run_after ELSE enqueued_at END",
        is_later=f"{_IS_DELAYED} AND run_after > {tables.database.now}",
        started="started_at",
        ended="finished_at",
    )
    return Layout(
        rows=[
            jobs.at("waiting", "status = 'READY'"),
            jobs.at("processing", "status = 'RUNNING'"),
            jobs.at("dead", "status = 'FAILED'"),
            jobs.at("processed", _SUCCEEDED),
        ],
        id_type="hex" if is_sqlite else "uuid",
        # With USE_TZ = False, SQLite holds the times of TIME_ZONE.
        newest_time=f"""SELECT max(coalesce(finished_at, started_at, enqueued_at)) AS time
            FROM (SELECT * FROM {table} ORDER BY rowid DESC LIMIT {_LATEST_ROWS})"""
        if is_sqlite
        else None,
        call=_call,
        # No index helps here, so the table is read once and not for each state.
        events=lambda since: (
            f"""SELECT queue_name AS queue, enqueued_at AS created, started_at AS started,
                CASE WHEN {_SUCCEEDED} THEN finished_at END AS succeeded,
                CASE WHEN status = 'FAILED' THEN finished_at END AS failed
            FROM {table} WHERE coalesce(finished_at, started_at, enqueued_at) > {since}"""
        ),
        actions={} if is_sqlite else {"retry": _retry(table)},
    )


def _call(payload: str) -> Call:
    call = plain_call(payload)[1]
    return parsing.items(call.get("args")), parsing.record(call.get("kwargs"))


def _retry(table: str) -> Change:
    return Change(
        "Dead tasks become ready now, and their errors are erased. Django has no retry of its own.",
        lambda ids: (
            f"""UPDATE {table} SET status = 'READY', run_after = now(), started_at = NULL, finished_at = NULL,
                exception_class_path = '', traceback = ''
            WHERE id IN ({ids}) AND status = 'FAILED' RETURNING 1"""
        ),
    )


SYSTEM = System(
    kind="django",
    name="Django Tasks",
    table=_TABLE,
    columns=("task_path", "run_after", "traceback"),
    describe=_describe,
    databases=("postgresql", "sqlite"),
)
