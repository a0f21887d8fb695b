"""Oban, for Elixir and for Python. Only the second lists its workers and pauses."""

from qtop.sources.systems.sql.layout import NULL, Change, Layout, Pools, Rows, System, Tables

_IS_STALE = "updated_at < now() - interval '60 seconds'"


def _describe(tables: Tables) -> Layout:
    is_python = tables.type_of("oban_jobs", "errors") == "jsonb" and tables.has("oban_producers")
    last_error = "to_jsonb(errors)->-1"
    jobs = Rows(
        table=f"{tables['oban_jobs']} j",
        queue="j.queue",
        task="j.worker",
        payload="args",
        error=f"{last_error}->>'error'",
        attempts="attempt",
        max_attempts="max_attempts",
        worker="attempted_by[2]" if is_python else "attempted_by[1]",
        created="inserted_at",
        due="greatest(scheduled_at, inserted_at)",
        started="attempted_at",
        failed="attempted_at",  # The time in the error is text, which a damaged row could not be cast from.
        is_retry=f"{last_error} IS NOT NULL",
    )
    producers = tables["oban_producers"]
    is_orphan = f"NOT EXISTS (SELECT FROM {producers} WHERE uuid::text = attempted_by[2] AND NOT {_IS_STALE})"
    # Older versions have no such state, and naming it would be an error.
    states = f"unnest(enum_range((NULL::{tables['oban_jobs']}).state))"
    suspended = f"j.state = (SELECT s FROM {states} s WHERE s::text = 'suspended')"
    rows = [
        jobs.at("waiting", "j.state = 'available'", is_later="false"),
        jobs.at("waiting", "j.state IN ('scheduled', 'retryable')", moved_by="stager"),
        jobs.at("held", suspended, held_as="suspended"),
        jobs.at("processing", "j.state = 'executing'", is_orphan=is_orphan if is_python else NULL),
        jobs.at("dead", "j.state = 'discarded'", ended="discarded_at"),
        jobs.at("processed", "j.state = 'completed'", ended="completed_at"),
        jobs.at("cancelled", "j.state = 'cancelled'", ended="cancelled_at"),
    ]
    if not is_python:
        # A leader's lease that has run out shows that no node is left. With no lease, nothing is known.
        served = f"""SELECT '*' AS name FROM {tables["oban_peers"]}
            HAVING coalesce(max(expires_at) > now() - interval '60 seconds', true)"""
        return Layout(rows=rows, served=served if tables.has("oban_peers") else None, knows_pauses=False)
    return Layout(
        rows=rows,
        workers=Pools(
            table=producers,
            id="uuid",
            name="node || '/' || queue",
            hostname="node",
            started="started_at",
            seen="updated_at",
            is_stale=_IS_STALE,
            queues="queue",
            slots="CASE WHEN meta->>'paused' = 'true' THEN '0' ELSE meta->>'local_limit' END",
        ),
        queues=f"""SELECT queue AS name, bool_and(meta->>'paused' = 'true') AS is_paused, NULL AS paused_at
            FROM {producers} WHERE NOT {_IS_STALE} GROUP BY queue""",
        actions={"retry": _retry(tables)},
    )


def _retry(tables: Tables) -> Change:
    return Change(
        "The jobs become pending now, with at least one more attempt.",
        lambda ids: (
            f"""UPDATE {tables["oban_jobs"]} SET state = 'available', scheduled_at = now(),
                max_attempts = greatest(max_attempts, attempt + 1), cancelled_at = NULL, discarded_at = NULL,
                meta = jsonb_set(meta, '{{uniq_bmp}}', '[]')
            WHERE id IN ({ids}) AND state IN ('retryable', 'discarded', 'cancelled') RETURNING 1"""
        ),
    )


SYSTEM = System(
    kind="oban",
    name="Oban",
    table="oban_jobs",
    columns=("worker", "attempted_by", "cancelled_at"),
    other_tables=("oban_producers", "oban_peers"),
    describe=_describe,
)
