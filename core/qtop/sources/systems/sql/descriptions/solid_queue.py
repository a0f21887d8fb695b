"""Solid Queue. A job's state is the table of executions that holds a row for it."""

from qtop.sources.support import parsing
from qtop.sources.systems.sql.layout import Layout, Pools, Rows, Stage, System, Tables
from qtop.sources.systems.sql.payloads import active_job_call, plain_call

_STALE_AFTER_S = 300


def _describe(tables: Tables) -> Layout:
    database, table, processes = tables.database, tables["solid_queue_jobs"], tables["solid_queue_processes"]
    jobs = Rows(
        table=f"{table} j",
        queue="j.queue_name",
        task="class_name",
        payload="arguments",
        lock="j.concurrency_key",
        created="j.created_at",
        due="j.scheduled_at",
    )

    def executions(stage: Stage, name: str, **columns: str) -> Rows:
        # LEFT, so that a count which needs nothing of the job does not read it.
        joined = f"{tables[f'solid_queue_{name}_executions']} e LEFT JOIN {table} j ON j.id = e.job_id"
        return jobs.at(stage, "true", table=joined, id="e.job_id", **columns)

    queue = f"(SELECT queue_name FROM {table} WHERE id = e.job_id)"  # A join would read every job.
    waiting = {"queue": "e.queue_name", "changed": "e.created_at"}
    is_stale = f"last_heartbeat_at < {database.ago(_STALE_AFTER_S)}"
    is_orphan = f"NOT EXISTS (SELECT 1 FROM {processes} p WHERE p.id = process_id AND NOT {is_stale})"
    return Layout(
        rows=[
            executions("waiting", "ready", **waiting, due="e.created_at", is_later="false"),
            # A retry is a new job, which carries its count of attempts.
            executions(
                "waiting",
                "scheduled",
                **waiting,
                due="e.scheduled_at",
                failed="e.created_at",
                is_retry="""arguments LIKE '%"executions":%' AND arguments NOT LIKE '%"executions":0%'""",
                moved_by="dispatcher",
            ),
            executions("held", "blocked", queue="e.queue_name"),
            executions(
                "processing", "claimed", started="e.created_at", worker="process_id", is_orphan=is_orphan
            ),
            executions("dead", "failed", queue=queue, error="e.error", ended="e.created_at"),
            jobs.at("processed", "finished_at IS NOT NULL", ended="finished_at"),
        ],
        may_delete_successes=True,
        call=active_job_call,
        failure=_failure,
        workers=Pools(
            table=processes,
            where="kind = 'Worker'",
            hostname="hostname",
            pid="pid",
            started="created_at",
            seen="last_heartbeat_at",
            is_stale=is_stale,
            queues=_from_metadata(tables, "queues"),
            has_patterns=True,
            slots=_from_metadata(tables, "thread_pool_size"),
        ),
        queues=f"""SELECT queue_name AS name, true AS is_paused, created_at AS paused_at
            FROM {tables["solid_queue_pauses"]}""",
    )


def _from_metadata(tables: Tables, key: str) -> str:
    if tables.database.kind == "sqlite":
        return f"CASE WHEN json_valid(metadata) THEN metadata->>'{key}' END"
    # The column is text, and a cast would fail on a damaged row.
    return f"""(SELECT coalesce(found[1], found[2])
        FROM regexp_match(metadata, '"{key}": ?(?:"([^"]*)"|([0-9]+))') AS found)"""


def _failure(text: str) -> tuple[str, str | None]:
    error = plain_call(text)[1]
    summary = ": ".join(filter(None, map(parsing.text, (error.get("exception_class"), error.get("message")))))
    frames = filter(None, map(parsing.text, parsing.items(error.get("backtrace"))))
    return summary or text, "\n".join([summary, *frames])


SYSTEM = System(
    kind="solidqueue",
    name="Solid Queue",
    table="solid_queue_jobs",
    columns=("class_name", "queue_name", "finished_at"),
    describe=_describe,
    databases=("postgresql", "sqlite"),
)
