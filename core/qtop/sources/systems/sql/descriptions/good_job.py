"""GoodJob 4. A job's state is in its times."""

from qtop.sources.systems.sql.layout import NULL, Layout, Pools, Rows, System, Tables
from qtop.sources.systems.sql.payloads import active_job_call

_IS_STALE = "p.updated_at < now() - interval '5 minutes'"


def _describe(tables: Tables) -> Layout:
    processes = tables["good_job_processes"]
    trace = f"""(SELECT concat_ws(E'\\n', e.error, array_to_string(error_backtrace, E'\\n'))
        FROM {tables["good_job_executions"]} e WHERE e.active_job_id = j.active_job_id AND e.error IS NOT NULL
        ORDER BY e.created_at DESC LIMIT 1)"""
    jobs = Rows(
        table=f"{tables['good_jobs']} j",
        queue="queue_name",
        task="coalesce(job_class, serialized_params->>'job_class')",
        payload="serialized_params",
        error="j.error",
        trace=trace if tables.has("good_job_executions", "error_backtrace") else NULL,
        attempts="executions_count",
        worker="locked_by_id",
        lock="concurrency_key",
        created="created_at",
        due="greatest(scheduled_at, created_at)",
        started="performed_at",
        ended="finished_at",
        failed="updated_at",
        is_retry="j.error IS NOT NULL",
    )
    is_orphan = f"NOT EXISTS (SELECT FROM {processes} p WHERE p.id = locked_by_id AND NOT {_IS_STALE})"
    return Layout(
        rows=[
            jobs.at("waiting", "finished_at IS NULL AND performed_at IS NULL"),
            jobs.at("processing", "finished_at IS NULL AND performed_at IS NOT NULL", is_orphan=is_orphan),
            jobs.at(
                "dead", "finished_at IS NOT NULL AND j.error IS NOT NULL AND retried_good_job_id IS NULL"
            ),
            jobs.at("processed", "finished_at IS NOT NULL AND j.error IS NULL"),
        ],
        id_type="uuid",
        may_delete_successes=True,
        call=active_job_call,
        workers=Pools(
            table=f"{processes} p, jsonb_path_query(state, '$.schedulers[*]') AS pool",
            hostname="state->>'hostname'",
            pid="state->>'pid'",
            started="created_at",
            seen="updated_at",
            is_stale=_IS_STALE,
            queues="pool->>'queues'",
            has_patterns=True,
            slots="pool->>'max_threads'",
            processed="state->>'total_succeeded_executions_count'",
            failed="state->>'total_errored_executions_count'",
        ),
        queues=f"""SELECT queue #>> '{{}}' AS name, true AS is_paused, NULL AS paused_at
            FROM {tables["good_job_settings"]}, jsonb_path_query(value, '$.queues[*]') AS queue
            WHERE key = 'pauses'""",
    )


SYSTEM = System(
    kind="goodjob",
    name="GoodJob",
    table="good_jobs",
    columns=("serialized_params", "job_class", "locked_by_id"),
    other_tables=("good_job_executions",),
    describe=_describe,
)
