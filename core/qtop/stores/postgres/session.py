"""One connection to a store, and what is known of the server behind it."""

from typing import Any

from qtop.stores.postgres.connecting import Connection
from qtop.stores.postgres.pipeline import Pipeline

NOW = "extract(epoch FROM clock_timestamp())::float8"
# It changes when the store is made anew or restored, and its lanes may then be numbered otherwise.
LANES_OID = "'qtop.lanes'::regclass::oid::bigint"


class Session:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.lanes_oid: int | None = None
        connection.prepare_threshold = None
        ((self.pid, level),) = _script(
            connection, "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
        )
        self.synced_commit = "on" if level == "off" else level
        self.holds_unicode = connection.info.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")
        # A pooler gives out process ids of its own, and may lose prepared statements and LISTENs.
        self.is_pooled = self.pid != connection.info.backend_pid
        self.pipeline = Pipeline(connection, prepares=not self.is_pooled)

    def script(self, sql: str) -> list[Any]:
        """Several statements, without parameters. Returns the last one's rows."""
        self.pipeline.settle()
        return _script(self.connection, sql)

    def send_unawaited(self, sql: bytes) -> None:
        self.pipeline.send_unawaited(sql)
        if self.is_pooled:  # A pooler drops its server connection if a client leaves before a reply.
            self.pipeline.settle()


def _script(connection: Connection, sql: str) -> list[Any]:
    with connection.expecting_reply():
        cursor = connection.execute(sql.encode())
    while cursor.nextset():
        pass
    return cursor.fetchall() if cursor.description else []
