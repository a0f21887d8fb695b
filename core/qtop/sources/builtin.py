"""The sources that come with qtop. Where several may be at one address, they are tried in this order."""

from qtop.sources.registry import SourceEntry

_REDIS = (
    *("redis", "rediss", "valkey", "valkeys"),
    *("unix", "redis+socket", "redis+unix"),
    *("sentinel", "redis+sentinel", "rediss+sentinel", "redis-sentinel", "rediss-sentinel"),
)


def _on_redis(name: str, system: str) -> SourceEntry:
    schemes = tuple(f"{system}+{scheme}" for scheme in _REDIS)
    return SourceEntry(
        name, f"qtop.sources.systems.{system}", f"{schemes[0]}://host:6379/0", schemes, extra="redis"
    )


def _in_sql(name: str, system: str, *, on_sqlite: bool = False) -> SourceEntry:
    if on_sqlite:
        return SourceEntry(name, "qtop.sources.systems.sql", f"{system}+sqlite:PATH", (f"{system}+sqlite",))
    schemes = f"{system}+postgresql", f"{system}+postgres"
    return SourceEntry(name, "qtop.sources.systems.sql", f"{schemes[0]}://user@host/database", schemes)


SOURCES = [
    SourceEntry(
        "qtop server", "qtop.sources.remote.http", "http(s)://host:port", detected_at=("http", "https")
    ),
    SourceEntry("qtop over ssh", "qtop.sources.remote.ssh", "ssh://[user@]host[/path]", schemes=("ssh",)),
    SourceEntry(
        "Celery, Sidekiq, BullMQ, RQ or Dramatiq",
        "qtop.sources.systems.any_redis",
        "redis(s)://host:6379/0",
        detected_at=_REDIS,
        extra="redis",
    ),
    _on_redis("Celery", "celery"),
    _on_redis("RQ", "rq"),
    _in_sql("pg-boss", "pgboss"),
    _in_sql("Graphile Worker", "graphile"),
    _in_sql("Procrastinate", "procrastinate"),
    _in_sql("PgQueuer", "pgqueuer"),
    _in_sql("Django Tasks", "django"),
    _in_sql("Django Tasks", "django", on_sqlite=True),
    _in_sql("Oban", "oban"),
    _in_sql("River", "river"),
    _in_sql("Solid Queue", "solidqueue"),
    _in_sql("Solid Queue", "solidqueue", on_sqlite=True),
    _in_sql("GoodJob", "goodjob"),
    _on_redis("BullMQ and Bull", "bullmq"),
    _on_redis("Sidekiq", "sidekiq"),
    _on_redis("Dramatiq", "dramatiq"),
    SourceEntry(
        "bunqueue", "qtop.sources.systems.bunqueue", "http(s)://host:6790", detected_at=("http", "https")
    ),
    SourceEntry(
        "RabbitMQ",
        "qtop.sources.systems.rabbitmq",
        "rabbitmq+http(s)://user@host:15672[/vhost]",
        schemes=("rabbitmq+https", "rabbitmq+http"),
        detected_at=("http", "https"),
    ),
    SourceEntry(
        "Helix Swarm",
        "qtop.sources.systems.swarm",
        "swarm+https://user@host",
        schemes=("swarm+https", "swarm+http"),
    ),
    SourceEntry("cPanel", "qtop.sources.systems.cpanel", "cpanel:[/folder]", schemes=("cpanel",)),
    SourceEntry(
        "Spirion",
        "qtop.sources.systems.spirion",
        "spirion://user@host/database",
        schemes=("spirion",),
        extra="postgres",
    ),
]
