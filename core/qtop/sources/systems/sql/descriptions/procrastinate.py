"""Procrastinate. It keeps a job's times as events, and no errors."""

from qtop.sources.systems.sql.database import identifier
from qtop.sources.systems.sql.layout import NULL, Change, Layout, Pools, Rows, System, Tables

_RETRY = "procrastinate_retry_job_v2"
_STALE_AFTER = "now() - interval '30 seconds'"


def _describe(tables: Tables) -> Layout:
    table, events, workers = (tables[f"procrastinate_{name}"] for name in ("jobs", "events", "workers"))
    lists_workers = tables.has("procrastinate_workers") and tables.has("procrastinate_jobs", "worker_id")

    def last(types: str, job: str = "j.id") -> str:
        return f"(SELECT max(at) FROM {events} WHERE job_id = {job} AND type IN ({types}))"

    created, first_undelayed = last("'deferred'"), "min(j.id) FILTER (WHERE scheduled_at IS NULL)"
    jobs = Rows(
        table=f"{table} j",
        queue="queue_name",
        task="task_name",
        payload="args",
        attempts="attempts + (status = 'doing')::int",
        priority=tables.column("procrastinate_jobs", "priority"),
        worker=tables.column("procrastinate_jobs", "worker_id"),
        lock="j.lock",
        created=created,
        due=f"coalesce(scheduled_at, {created})",
        started=last("'started'"),
        ended=f"(SELECT max(at) FROM {events} WHERE job_id = j.id)",
        failed=last("'deferred_for_retry', 'failed'"),
        is_retry="attempts > 0",
        is_later="scheduled_at > now()",
        earliest_due=f"""least(min(scheduled_at), {last("'deferred'", first_undelayed)})""",
        order="j.id",
    )
    has_worker = (
        f"EXISTS (SELECT FROM {workers} w WHERE w.id = worker_id AND last_heartbeat > {_STALE_AFTER})"
    )
    # The statuses after "failed", which older versions lack, are those of cancelling and aborting.
    # Since version 3, a job that is being aborted stays "doing".
    is_aborting = (
        "false" if tables.has("procrastinate_jobs", "abort_requested") else "status::text = 'aborting'"
    )
    is_orphan = f"NOT {has_worker}" if lists_workers else NULL
    return Layout(
        rows=[
            jobs.at("waiting", "status = 'todo'"),
            jobs.at("processing", f"status = 'doing' OR {is_aborting}", is_orphan=is_orphan),
            jobs.at("dead", "status = 'failed'"),
            jobs.at("processed", "status = 'succeeded'", latest_end=last("'succeeded'", "max(j.id)")),
            jobs.at("cancelled", f"status > 'failed' AND NOT {is_aborting}"),
        ],
        may_delete_successes=True,
        workers=Pools(
            table=workers,
            name="'worker ' || id",
            seen="last_heartbeat",
            is_stale=f"last_heartbeat <= {_STALE_AFTER}",
        )
        if lists_workers
        else None,
        events=lambda since: _events(table, events, since),
        actions={"retry": _retry(tables, is_orphan)} if tables.has_function(_RETRY) else {},
    )


def _events(jobs: str, events: str, since: str) -> str:
    """Their times have no index, so it steps back through their ids, twice as far each time."""
    return f"""SELECT (SELECT queue_name FROM {jobs} j WHERE j.id = job_id) AS queue,
            CASE WHEN type = 'deferred' THEN at END AS created,
            CASE WHEN type = 'started' THEN at END AS started,
            CASE WHEN type = 'succeeded' THEN at END AS succeeded,
            CASE WHEN type IN ('failed', 'deferred_for_retry') THEN at END AS failed
        FROM {events} WHERE at > {since} AND type <> 'scheduled'
          AND id <= (SELECT max(id) FROM {events}) AND id > (
            SELECT coalesce(max(older.id), 0) FROM generate_series(8, 30) AS step, LATERAL (
                SELECT id, at FROM {events} WHERE id <= (SELECT max(id) FROM {events}) - (1 << step)
                ORDER BY id DESC LIMIT 1) AS older
            WHERE older.at < {since})"""


def _retry(tables: Tables, is_orphan: str) -> Change:
    # The function would also take a live worker's job, so rows are checked and locked first.
    # It names no schema.
    schema = tables.database.literal(identifier(tables.schema))
    return Change(
        "Dead jobs, and those left running by a lost worker, become pending now. Their attempts count on.",
        lambda ids: (
            f"""WITH dead AS MATERIALIZED (
                SELECT id FROM {tables["procrastinate_jobs"]} WHERE id IN ({ids})
                AND (status = 'failed' OR (status = 'doing' AND {is_orphan} AND NOT abort_requested))
                FOR UPDATE)
            SELECT {tables[_RETRY]}(id, now(), NULL, NULL, NULL)::text AS done FROM dead
            WHERE set_config('search_path', {schema}, true) <> ''"""
        ),
    )


SYSTEM = System(
    kind="procrastinate",
    name="Procrastinate",
    table="procrastinate_jobs",
    columns=("queue_name", "task_name", "status"),
    other_tables=("procrastinate_workers",),
    describe=_describe,
)
