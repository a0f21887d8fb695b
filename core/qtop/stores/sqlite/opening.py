"""Opens store files, creating or migrating them on the way."""

import fcntl
import os
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from qtop.errors import BadInput, NotFound, Unavailable
from qtop.stores.sqlite.files import has_foreign_log
from qtop.stores.sqlite.host import is_on_network
from qtop.stores.sqlite.transaction import SqliteTransaction
from qtop.stores.versions import SCHEMA_VERSION, ForeignDatabase, migration_script, refuse_older_supervisors

_APPLICATION_ID = int.from_bytes(b"qtop")
# A commit writes whole pages, so small ones make a single enqueue quicker.
_PAGE_BYTES = 1024
_CHECKPOINT_BYTES = 16 * 1024 * 1024
_MIGRATION_LOCK_TIMEOUT_S = 30


def connect(path: Path, lock_timeout_s: float, *, writable: bool) -> apsw.Connection:
    connection = apsw.Connection(
        str(path),
        apsw.SQLITE_OPEN_READWRITE if writable else apsw.SQLITE_OPEN_READONLY,
        statementcachesize=200,
    )
    connection.set_busy_handler(BusyHandler(lock_timeout_s))
    # Statistics must not change a plan: the tables swing between empty and huge.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    if writable:
        # Someone who may only read the store cannot create its side files, so they must stay.
        enabled = array("i", [1])
        connection.file_control("main", apsw.SQLITE_FCNTL_PERSIST_WAL, enabled.buffer_info()[0])
    return connection


def tune(connection: apsw.Connection) -> None:
    connection.pragma("temp_store", "memory")
    connection.pragma("cache_size", -8000)
    connection.pragma("fullfsync", True)
    connection.pragma("journal_size_limit", 2 * _CHECKPOINT_BYTES)


def set_durability(connection: apsw.Connection, *, syncs: bool, is_seldom_written: bool) -> None:
    connection.pragma("synchronous", "full" if syncs else "normal")
    # A checkpoint costs two syncs. Where each commit syncs anyway, a short log is better: rewriting
    # a file's blocks syncs faster than adding to them.
    log_bytes = _CHECKPOINT_BYTES // 32 if syncs or is_seldom_written else _CHECKPOINT_BYTES
    connection.wal_autocheckpoint(log_bytes // _PAGE_BYTES)


def version_of(connection: apsw.Connection, label: str) -> int | None:
    """None for a file with nothing in it yet."""
    sql = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    application, version, objects = connection.execute(sql).get
    if application == _APPLICATION_ID:
        return int(version)
    if application or objects:
        raise ForeignDatabase(
            f"{label} is another program's SQLite database, not a qtop store. Choose another path."
        )
    return None


def empty_store() -> apsw.Connection:
    connection = apsw.Connection(":memory:")
    _create_schema(connection)
    return connection


def check_place(path: Path, label: str) -> None:
    if path.is_dir():
        raise BadInput(f"{label} is a folder. Give a file, such as {path / 'jobs.db'}.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{label} is not a regular file.")
    if is_on_network(path.parent):
        raise BadInput(
            f"{label} is on a network file system, where SQLite's locks fail and jobs get lost. "
            "Use a local disk, or PostgreSQL for several hosts."
        )


def refuse_foreign_log(path: Path, label: str) -> None:
    if has_foreign_log(path):
        raise Unavailable(
            f"{label} was replaced by a backup, but the old store's log is still beside it. "
            f"Stop everything that has it open, then delete {path}-wal and {path}-shm."
        )


def open_for_writing(path: Path, label: str, lock_timeout_s: float) -> apsw.Connection:
    """Creates the store if need be, private to its owner."""
    if not path.parent.is_dir():
        raise NotFound(f"Cannot create {label}: there is no folder {path.parent}.")
    refuse_foreign_log(path, label)
    if not path.exists():
        with _turn_in(path.parent):
            _create_file(path)
    connection = connect(path, lock_timeout_s, writable=True)
    if connection.readonly("main"):
        raise apsw.ReadOnlyError
    # A backup is not in WAL mode, so one that has been restored comes through here too.
    if version_of(connection, label) is None or connection.pragma("journal_mode") != "wal":
        with _turn_in(path.parent):  # SQLite does not wait its turn to change the journal mode.
            _initialise(connection, label)
    return connection


def migrate(connection: apsw.Connection, label: str) -> int:
    """In one transaction. Returns the version that the store had."""
    connection.set_busy_handler(BusyHandler(_MIGRATION_LOCK_TIMEOUT_S))
    connection.pragma("synchronous", "full")
    connection.execute("BEGIN IMMEDIATE")
    try:
        if (version := version_of(connection, label) or 0) < SCHEMA_VERSION:
            refuse_older_supervisors(SqliteTransaction(connection, {}), version, label)
            script = migration_script(Path(__file__).with_name("migrations"), version)
            connection.execute(f"{script} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT").fetchall()
        return version
    finally:
        roll_back(connection)


def roll_back(connection: apsw.Connection) -> None:
    if connection.in_transaction:
        connection.execute("ROLLBACK")


@contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create_file(path: Path) -> None:
    if not path.exists():
        # Left by a deleted store, and perhaps still open elsewhere. They would corrupt the new one.
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _initialise(connection: apsw.Connection, label: str) -> None:
    if version_of(connection, label) is None:
        connection.pragma("page_size", _PAGE_BYTES)
        connection.pragma("auto_vacuum", "incremental")
        _create_schema(connection)
    connection.pragma("journal_mode", "wal")


def _create_schema(connection: apsw.Connection) -> None:
    schema = Path(__file__).with_name("schema.sql").read_text()
    marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {SCHEMA_VERSION};"
    connection.execute(f"BEGIN IMMEDIATE; {schema} {marks} COMMIT").fetchall()


class BusyHandler:
    """Tries often. SQLite's own back-off lets a busy writer starve the others for most of a second."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._began = 0.0

    def __call__(self, earlier_tries: int) -> bool:
        if not earlier_tries:
            self._began = time.monotonic()
        waited = time.monotonic() - self._began
        time.sleep(0.0001 if earlier_tries < 3 else 0.001 if waited < 1 else 0.02)
        return waited < self._limit_s
