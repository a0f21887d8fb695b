"""The sources that come with qtop. Where several may be at one address, they are tried in this order."""

from qtop.sources.registry import SourceEntry

_REDIS = (
    *("redis", "rediss", "valkey", "valkeys"),
    *("unix", "redis+socket", "redis+unix"),
    *("sentinel", "redis+sentinel", "rediss+sentinel", "redis-sentinel", "rediss-sentinel"),
)


def redis_schemes(system: str) -> tuple[str, ...]:
    return tuple(f"{system}+{scheme}" for scheme in _REDIS)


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
    SourceEntry(
        "Celery",
        "qtop.sources.systems.celery",
        "celery+redis://host:6379/0",
        schemes=redis_schemes("celery"),
        extra="redis",
    ),
    SourceEntry(
        "RQ",
        "qtop.sources.systems.rq",
        "rq+redis://host:6379/0",
        schemes=redis_schemes("rq"),
        extra="redis",
    ),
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
    SourceEntry(
        "BullMQ and Bull",
        "qtop.sources.systems.bullmq",
        "bullmq+redis://host:6379/0",
        schemes=redis_schemes("bullmq"),
        extra="redis",
    ),
    SourceEntry(
        "Sidekiq",
        "qtop.sources.systems.sidekiq",
        "sidekiq+redis://host:6379/0",
        schemes=redis_schemes("sidekiq"),
        extra="redis",
    ),
    SourceEntry(
        "Dramatiq",
        "qtop.sources.systems.dramatiq",
        "dramatiq+redis://host:6379/0",
        schemes=redis_schemes("dramatiq"),
        extra="redis",
    ),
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
