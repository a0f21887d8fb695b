"""Graphile Worker 0.16 and later. Its tasks stand for queues, since what it calls a queue is a lock."""

from qtop.sources.systems.sql.layout import NULL, Change, Layout, Rows, System, Tables

# No time of failure is kept, but the next attempt is put off from it by this much.
_FAILED_AT = "least(now(), run_at - exp(greatest(0, least(attempts, 10))) * interval '1 second')"


def _describe(tables: Tables) -> Layout:
    # Only the view is public. Row security hides the tables under it, and so payloads, from most roles.
    payload = f"(SELECT payload FROM {tables['_private_jobs']} p WHERE p.id = j.id)"
    tasks = (
        f"SELECT identifier AS name, false AS is_paused, NULL AS paused_at FROM {tables['_private_tasks']}"
    )
    jobs = Rows(
        table=f"{tables['jobs']} j",
        queue="task_identifier",
        task="task_identifier",
        payload=payload if tables.may_read("_private_jobs") else NULL,
        error="last_error",
        attempts="attempts",
        max_attempts="max_attempts",
        worker="locked_by",
        lock="queue_name",
        created="created_at",
        due="greatest(run_at, created_at)",
        is_later="run_at > now()",
        started="locked_at",
        ended=f"greatest(updated_at, {_FAILED_AT})",
        failed=_FAILED_AT,
        is_retry="attempts > 0",
    )
    return Layout(
        rows=[
            jobs.at("waiting", "locked_at IS NULL AND attempts < max_attempts"),
            jobs.at("processing", "locked_at IS NOT NULL"),
            jobs.at("dead", "locked_at IS NULL AND attempts >= max_attempts"),
        ],
        queues=tasks if tables.may_read("_private_tasks") else None,
        events=lambda since: (
            f"""SELECT task_identifier AS queue, created_at AS created, locked_at AS started,
                NULL::timestamptz AS succeeded, CASE WHEN locked_at IS NULL THEN {_FAILED_AT} END AS failed
            FROM {tables["jobs"]} WHERE attempts > 0 AND (locked_at > {since} OR run_at > {since})"""
        ),
        actions={
            "retry": Change(
                "Failed and dead jobs become pending now, and get all their attempts anew.",
                lambda ids: (
                    f"""SELECT 1 FROM {tables["reschedule_jobs"]}(ARRAY(
                        SELECT id FROM {tables["jobs"]} WHERE id IN ({ids})
                        AND attempts > 0 AND locked_at IS NULL
                    ), run_at => now(), attempts => 0)"""
                ),
            )
        },
    )


SYSTEM = System(
    kind="graphile",
    name="Graphile Worker",
    table="jobs",
    columns=("task_identifier", "run_at", "locked_at", "max_attempts"),
    other_tables=("_private_jobs", "_private_tasks"),
    describe=_describe,
)
