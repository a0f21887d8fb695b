"""PgQueuer. Its entrypoints stand for queues. A job that ends leaves only a log row, unless it is held."""

import codecs

from qtop.sources.systems.sql.layout import NULL, Change, Layout, Rows, System, Tables
from qtop.sources.systems.sql.payloads import Call, plain_call

_ERROR = "(traceback->>'exception_type') || ': ' || (traceback->>'exception_message')"
_TRACE = "traceback->>'traceback'"


def _describe(tables: Tables) -> Layout:
    table, log = tables["pgqueuer"], tables["pgqueuer_log"]
    holds_failures = tables.has("pgqueuer", "attempts")

    def last_failure(column: str) -> str:
        return f"""(SELECT {column} FROM {log} WHERE job_id = j.id AND jsonb_typeof(traceback) = 'object'
            ORDER BY created DESC LIMIT 1)"""

    jobs = Rows(
        table=f"{table} j",
        queue="entrypoint",
        task="entrypoint",
        payload="encode(payload, 'escape')",
        error=last_failure(_ERROR),
        trace=last_failure(_TRACE),
        attempts="attempts + (status <> 'queued')::int" if holds_failures else NULL,
        worker="queue_manager_id",
        lock=tables.column("pgqueuer", "dedupe_key"),
        created="j.created",
        due="execute_after",
        failed="updated",
        is_retry="attempts > 0" if holds_failures else "false",
    )
    logged = Rows(
        table=f"{log} j",
        id="job_id",
        queue="entrypoint",
        task="entrypoint",
        error=_ERROR,
        trace=_TRACE,
        ended="j.created",
    )
    # A running job's worker beats every 15 s, and after 30 another may take the job.
    is_orphan = "heartbeat < now() - interval '60 seconds'" if holds_failures else NULL
    return Layout(
        rows=[
            jobs.at("waiting", "status = 'queued'"),
            jobs.at("processing", "status = 'picked'", started="updated", is_orphan=is_orphan),
            *([jobs.at("dead", "status = 'failed'", ended="updated")] if holds_failures else []),
            logged.at("dead", "status = 'exception'"),
            logged.at("processed", "status = 'successful'"),
            logged.at("cancelled", "status = 'canceled'"),
        ],
        call=_call,
        events=lambda since: (
            f"""SELECT entrypoint AS queue,
                CASE WHEN status = 'queued' AND NOT has_failed THEN at END AS created,
                CASE WHEN status = 'picked' THEN at END AS started,
                CASE WHEN status = 'successful' THEN at END AS succeeded,
                CASE WHEN has_failed THEN at END AS failed
            FROM (SELECT entrypoint, status, created AS at,
                    coalesce(jsonb_typeof(traceback) = 'object', false) AS has_failed
                FROM {log} WHERE created > {since}) AS log"""
        ),
        actions={"retry": _retry(table, log)} if holds_failures else {},
    )


def _call(payload: str) -> Call:
    """Payloads are bytes, which come as PostgreSQL escapes them."""
    data = codecs.decode(payload.encode(), "unicode_escape", "replace").encode("latin-1", "replace")
    return plain_call(data.decode(errors="replace"))


def _retry(table: str, log: str) -> Change:
    return Change(
        "Dead jobs that were held become pending now, with all their attempts anew. The others are gone.",
        lambda ids: (
            f"""WITH requeued AS (
                UPDATE {table} SET status = 'queued', execute_after = now(), updated = now(), attempts = 0,
                    queue_manager_id = NULL
                WHERE id IN ({ids}) AND status = 'failed' RETURNING id, entrypoint, priority)
            INSERT INTO {log} (job_id, status, entrypoint, priority)
            SELECT id, 'queued', entrypoint, priority FROM requeued RETURNING 1"""
        ),
        only="dead jobs that were held, since it deletes the others",
    )


SYSTEM = System(
    kind="pgqueuer",
    name="PgQueuer",
    table="pgqueuer",
    columns=("entrypoint", "execute_after", "queue_manager_id"),
    describe=_describe,
)
