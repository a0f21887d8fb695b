"""The database backend of Django's tasks. It makes one attempt at each, and lists no workers."""

from qtop.sources.support import parsing
from qtop.sources.systems.sql.layout import NULL, Change, Layout, Rows, System, Tables
from qtop.sources.systems.sql.payloads import Call, plain_call

_TABLE = "django_tasks_database_dbtaskresult"
# "No delay" is the first day of 9999, shifted by the time zone, or null in older versions.
_IS_DELAYED = "run_after < '9998-01-01'"
_SUCCEEDED = "status IN ('SUCCESSFUL', 'SUCCEEDED', 'COMPLETE')"


def _describe(tables: Tables) -> Layout:
    table, is_sqlite = tables[_TABLE], tables.database.kind == "sqlite"
    last_worker = "worker_ids->>-1"
    if is_sqlite:
        last_worker = "CASE WHEN json_valid(worker_ids) THEN worker_ids->>'$[#-1]' END"
    jobs = Rows(
        table=f"{table} j",
        queue="queue_name",
        task="task_path",
        payload="args_kwargs",
        error="traceback",
        result="return_value",
        worker=last_worker if tables.has(_TABLE, "worker_ids") else NULL,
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
