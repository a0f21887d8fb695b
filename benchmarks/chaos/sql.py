"""Reads and changes a store without going through qtop."""

from contextlib import closing

import apsw
import psycopg

from benchmarks.sandbox import is_postgres

_LOCK_WAIT_MS = 30_000


def query(target, sql):
    if is_postgres(target):
        with psycopg.connect(target, autocommit=True, options="-c search_path=public,qtop") as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []
    with closing(apsw.Connection(target)) as connection:
        connection.set_busy_timeout(_LOCK_WAIT_MS)
        return connection.execute(sql).fetchall()


def tables(target):
    if is_postgres(target):
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'qtop'"
    else:
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return sorted(name for (name,) in query(target, sql))
