"""Where each system keeps what. They go by the columns that are there, not by version numbers."""

from qtop.sources.systems.sql.descriptions import (
    django,
    good_job,
    graphile,
    oban,
    pgboss,
    pgqueuer,
    procrastinate,
    river,
    solid_queue,
)

SYSTEMS = [
    module.SYSTEM
    for module in (pgboss, graphile, procrastinate, pgqueuer, django, oban, river, solid_queue, good_job)
]
