"""Finds, creates and migrates the schema `qtop`."""

from contextlib import suppress
from pathlib import Path

import psycopg

from qtop.errors import BadInput, Refused
from qtop.stores.postgres.session import NOW, Session
from qtop.stores.postgres.transaction import PostgresTransaction
from qtop.stores.versions import SCHEMA_VERSION, migration_script, refuse_older_supervisors

_TABLES = """SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = 'qtop' AND relkind = 'r'"""
# READ COMMITTED whatever the database's default, to see what another did while this one waited its turn.
_BEGIN_ALONE = """BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = qtop;
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '30s'; SET LOCAL synchronous_commit = on;
    SELECT pg_advisory_xact_lock(hashtext('qtop schema'))"""
_MIGRATION_TIMEOUT_S = 600
_TRIES = 5


def version_of(session: Session, label: str) -> int | None:
    """None if there is no store."""
    tables = {name for (name,) in session.script(_TABLES)}
    if not tables:
        return None
    if not {"meta", "lanes"} <= tables:
        raise BadInput(f"The schema 'qtop' in {label} belongs to another program.")
    return int(session.script("SELECT version FROM qtop.meta")[0][0])


def create(session: Session) -> None:
    session.script(_BEGIN_ALONE)
    # Not IF NOT EXISTS, which would need the right to create a schema even where one was made for qtop.
    if not session.script("SELECT 1 FROM pg_namespace WHERE nspname = 'qtop'"):
        session.script("CREATE SCHEMA qtop")
    if not session.script(_TABLES):
        session.script(Path(__file__).with_name("schema.sql").read_text())
    session.script("COMMIT")


def migrate(session: Session, label: str) -> int:
    """In one transaction. Returns the version that the store had. After an error, drop the session."""
    usual_s, session.connection.reply_timeout_s = session.connection.reply_timeout_s, _MIGRATION_TIMEOUT_S
    try:
        for _ in range(_TRIES):
            with suppress(psycopg.errors.DeadlockDetected):  # With a producer of the older version.
                return _migrate_once(session, label)
            session.script("ROLLBACK")
        return _migrate_once(session, label)
    except psycopg.errors.InsufficientPrivilege:
        raise Refused(
            f"{label} must be migrated. Run `qtop migrate` as the role that owns its tables."
        ) from None
    finally:
        session.connection.reply_timeout_s = usual_s


def _migrate_once(session: Session, label: str) -> int:
    session.script(_BEGIN_ALONE)
    if (version := version_of(session, label) or 0) < SCHEMA_VERSION:
        tables = ", ".join(
            sorted((name for (name,) in session.script(_TABLES)), key=lambda name: name != "meta")
        )
        # First without the locks, so that a refusal never holds up the supervisor that it is about.
        for locking in ("", f"LOCK {tables};"):
            ((now,),) = session.script(f"{locking} SELECT {NOW}")
            refuse_older_supervisors(PostgresTransaction(session, now, {}), version, label)
        session.script(migration_script(Path(__file__).with_name("migrations"), version))
    session.script("COMMIT")
    return version
