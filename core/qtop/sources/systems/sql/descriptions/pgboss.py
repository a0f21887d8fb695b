"""pg-boss 10 and later."""

from qtop.sources.systems.sql.layout import NULL, Change, Layout, Pools, Rows, System, Tables

_OWN_QUEUES = r"E'\\_\\_pgboss\\_\\_%'"
_IS_STALE = "heartbeat_on < now() - i.heartbeat_seconds * interval '3 seconds'"
_ERROR = """coalesce((output->>'name') || ': ' || (output->>'message'), output->>'message',
    output#>>'{value,message}', output->>'value', output::text)"""


def _describe(tables: Tables) -> Layout:
    lists_workers, can_pause = tables.has("instance", "workers"), tables.has("queue", "paused_on")
    jobs = Rows(
        table=f"{tables['job']} j",
        queue="j.name",
        task="j.name",
        payload="data",
        error=_ERROR,
        trace="output->>'stack'",
        attempts="retry_count + (j.started_on IS NOT NULL)::int",
        max_attempts="retry_limit + 1",
        lock="singleton_key",
        created="j.created_on",
        due="start_after",
        started="j.started_on",
        ended="completed_on",
        failed="j.started_on",  # The end of an attempt that is retried is not kept.
        is_retry="j.state = 'retry'",
        timeout_s=tables.column("job", "expire_seconds", "extract(epoch FROM expire_in)"),
    )
    # Its indexes begin with the queue's name.
    shown = f"j.name IN (SELECT name FROM {tables['queue']} WHERE name NOT LIKE {_OWN_QUEUES})"
    waiting, blocked = (
        f"{shown} AND j.state IN ('created', 'retry')",
        tables.column("job", "blocked", "false"),
    )
    return Layout(
        rows=[
            jobs.at("waiting", f"{waiting} AND NOT {blocked}"),
            jobs.at("held", f"{waiting} AND {blocked}"),
            jobs.at("processing", f"{shown} AND j.state = 'active'", is_orphan=_is_orphan(tables)),
            jobs.at("dead", f"{shown} AND j.state = 'failed'"),
            jobs.at("processed", f"{shown} AND j.state = 'completed'", result="output", trace=NULL),
            jobs.at("cancelled", f"{shown} AND j.state = 'cancelled'"),
        ],
        id_type="uuid",
        has_ids_per_queue=True,
        workers=_workers(tables) if lists_workers else None,
        queues=f"""SELECT name, paused_at IS NOT NULL AS is_paused, paused_at
            FROM (SELECT name, {tables.column("queue", "paused_on")}::timestamptz AS paused_at
                FROM {tables["queue"]} WHERE name NOT LIKE {_OWN_QUEUES}) AS q""",
        actions={"retry": _retry(tables, shown)} | (_pausing(tables) if can_pause else {}),
    )


def _workers(tables: Tables) -> Pools:
    # A process registers before it calls work(), and tells its queues only at its first heartbeat.
    is_starting = f"heartbeat_on = started_on AND NOT {_IS_STALE}"
    return Pools(
        table=f"""{tables["instance"]} i LEFT JOIN jsonb_array_elements(
            CASE jsonb_typeof(workers) WHEN 'array' THEN workers END) w
            ON w->>'queue' NOT LIKE {_OWN_QUEUES}""",
        where=f"stopped_on IS NULL AND (w IS NOT NULL OR {is_starting})",
        hostname="host",
        pid="pid",
        started="started_on",
        seen="heartbeat_on",
        is_stale=_IS_STALE,
        queues="w->>'queue'",
        slots="w->>'localConcurrency'",
        active="w->>'active'",
    )


def _is_orphan(tables: Tables) -> str:
    """A job does not name its worker. It is lost if all that were there when it started have died."""
    if not tables.has("instance", "workers"):
        return NULL
    return f"""(SELECT bool_and(i.{_IS_STALE}) FROM {tables["instance"]} i
        WHERE i.stopped_on IS NULL AND i.started_on <= j.started_on
          AND i.heartbeat_on + i.heartbeat_seconds * interval '3 seconds' >= j.started_on
          AND (i.workers @> jsonb_build_array(jsonb_build_object('queue', j.name))
               OR i.heartbeat_on = i.started_on))"""


def _retry(tables: Tables, shown: str) -> Change:
    return Change(
        "Dead jobs become pending now, with one more attempt. A copy in a dead letter queue stays there.",
        lambda keys: (
            f"""UPDATE {tables["job"]} j SET state = 'retry', retry_limit = retry_limit + 1,
                completed_on = NULL, start_after = now(), keep_until = now() + (keep_until - start_after)
            WHERE {shown} AND (name, id) IN (VALUES {keys}) AND state = 'failed' RETURNING 1"""
        ),
    )


def _pausing(tables: Tables) -> dict[str, Change]:
    update = f"UPDATE {tables['queue']} SET paused_on ="
    return {
        "pause": Change(
            "No more of its jobs start until it is resumed. Running ones finish; new ones wait.",
            lambda names: f"{update} now() WHERE name IN ({names}) AND paused_on IS NULL RETURNING 1",
        ),
        "resume": Change(
            "Its jobs start again when its workers next poll.",
            lambda names: f"{update} NULL WHERE name IN ({names}) AND paused_on IS NOT NULL RETURNING 1",
        ),
    }


SYSTEM = System(
    kind="pgboss",
    name="pg-boss",
    table="job",
    columns=("retry_limit", "start_after", "keep_until"),
    other_tables=("queue", "instance"),
    describe=_describe,
)
