"""River. It lists no workers, but they elect a leader and touch the rows of the queues that they serve."""

from qtop.sources.systems.sql.layout import Layout, Rows, System, Tables

_LAST_ERROR = "errors[cardinality(errors)]"


def _describe(tables: Tables) -> Layout:
    jobs = Rows(
        table=f"{tables['river_job']} j",
        queue="j.queue",
        task="kind",
        payload="args",
        error=f"{_LAST_ERROR}->>'error'",
        trace=f"nullif({_LAST_ERROR}->>'trace', '')",
        result="metadata->'output'",
        attempts="attempt",
        max_attempts="max_attempts",
        worker="attempted_by[cardinality(attempted_by)]",
        created="created_at",
        due="greatest(scheduled_at, created_at)",
        started="attempted_at",
        ended="finalized_at",
        failed="attempted_at",
        is_retry="cardinality(errors) > 0",
    )
    rows = [
        jobs.at("waiting", "j.state = 'available'"),  # A retry that is due soon goes straight here.
        jobs.at("waiting", "j.state IN ('scheduled', 'retryable')", moved_by="leader's scheduler"),
        jobs.at("processing", "j.state = 'running'"),
        jobs.at("dead", "j.state = 'discarded'"),
        jobs.at("processed", "j.state = 'completed'"),
        jobs.at("cancelled", "j.state = 'cancelled'"),
    ]
    if not tables.has("river_queue"):  # It came with the state "pending".
        return Layout(rows=rows)
    return Layout(
        rows=[*rows, jobs.at("held", "j.state = 'pending'", held_as="parked")],
        queues=f"SELECT name, paused_at IS NOT NULL AS is_paused, paused_at FROM {tables['river_queue']}",
        # A queue is touched every 10 minutes.
        served=f"""SELECT name FROM {tables["river_queue"]} WHERE updated_at > now() - interval '25 minutes'
            AND EXISTS (SELECT FROM {tables["river_leader"]}
                WHERE expires_at > now() - interval '30 seconds')""",
    )


SYSTEM = System(
    kind="river",
    name="River",
    table="river_job",
    columns=("kind", "attempted_by", "finalized_at"),
    other_tables=("river_queue",),
    describe=_describe,
)
