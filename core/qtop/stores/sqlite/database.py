"""Connections and transactions on one SQLite file."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from qtop.errors import BadInput, NotFound, Refused, Unavailable
from qtop.stores.database import Database, Listener, T, Transaction
from qtop.stores.phases import PENDING
from qtop.stores.sqlite import opening
from qtop.stores.sqlite.bell import Bell, FifoListener
from qtop.stores.sqlite.host import stalled_writer, write_fault
from qtop.stores.sqlite.transaction import SqliteTransaction
from qtop.targets import Target

_ADD_JOB = f"""INSERT INTO jobs (id, lane, state, at, created, payload)
    VALUES ((SELECT max(counted, coalesce((SELECT max(id) FROM jobs), 0)) + 1 FROM meta),
        ?1, {PENDING}, ?2, ?2, ?3)"""
_COUNT_EVERY = 1024
_READER_PATIENCE_S = 5
_VACUUM_PAGES = 500


class SqliteDatabase(Database):
    def __init__(self, target: Target, sync: str, patience_s: float) -> None:
        super().__init__(target, sync, patience_s)
        self.path = Path(os.path.realpath(target.address))
        self._side_folder = Path(f"{self.path}-run")
        self._bell = Bell(self._side_folder)
        self._reader: apsw.Connection | None = None
        self._writer: apsw.Connection | None = None
        self._writer_syncs: bool | None = None
        self._inodes: dict[str, int | None] = {}
        self._check_writer_at = 0.0
        self._may_create = False

    def create(self) -> None:
        self._may_create = True
        with self.writing, self._explained():
            self._writable(self.syncs)

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self.reading, self._explained():
            if (connection := self._readable()) is None:
                return work(SqliteTransaction(opening.empty_store(), {}))
            try:
                # The first read fixes what is seen, and the clocks must not be older than that.
                connection.execute("BEGIN; SELECT 1 FROM meta").fetchall()
                return work(SqliteTransaction(connection, self.lanes))
            finally:
                _roll_back(connection)

    def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        with self.writing, self._explained():
            connection = self._writable(durable and self.syncs)
            try:
                connection.execute("BEGIN IMMEDIATE")
                tx = SqliteTransaction(connection, self.lanes)
                tx.count_single_enqueues()
                result = work(tx)
                tx.save_tally()
                connection.execute("COMMIT")
            finally:
                _roll_back(connection)
            if tx.must_sync and self.syncs:
                self._sync_log()
            if tx.wakes_workers:
                self._bell.ring()
            return result

    def add_job(self, lane: int, payload: str) -> int:
        with self.writing:
            try:
                connection = self._writable(self.syncs)
                connection.execute(_ADD_JOB, (lane, time.time(), payload))
            except (apsw.Error, OSError) as error:
                raise opening.explain(error, self.target.label) from None
            job_id = connection.last_insert_rowid()
            self._bell.ring()
        if not job_id % _COUNT_EVERY:
            with suppress(Unavailable):  # The job is stored, and the next writer will count it.
                self.write(lambda tx: None, durable=False)
        return job_id

    def listen(self) -> Listener:
        with self._explained():
            listener = FifoListener(self.lock_folder(), self.path.stat().st_mode & 0o666, self._data_version)
        self._bell.own = listener.path
        return listener

    def lock_folder(self) -> Path:
        with self._explained(), suppress(FileExistsError):
            store = self.path.stat()
            try:
                self._side_folder.mkdir(0o700)
            except PermissionError:
                raise Refused(f"No permission to create {self._side_folder}, which workers need.") from None
            writers = store.st_mode & 0o222
            with suppress(PermissionError):
                os.chown(self._side_folder, store.st_uid if os.geteuid() == 0 else -1, store.st_gid)
            self._side_folder.chmod(0o2700 | writers | writers << 1 | writers >> 1)
        return self._side_folder

    def fault(self) -> str | None:
        with self._explained():
            return write_fault(self.path) if self.path.exists() else None

    def blocking_process(self) -> int | None:
        with self._explained():
            return stalled_writer(self.path)

    def tidy(self) -> None:
        """SQLite checkpoints as it commits, and has nothing else to tidy."""

    def vacuum_step(self) -> bool:
        with self.writing, self._explained():
            connection = self._writable(syncs=False)
            connection.execute(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})").fetchall()
            if connection.pragma("freelist_count") > _VACUUM_PAGES:
                return True
            connection.execute("PRAGMA analysis_limit = 400; ANALYZE").fetchall()
            return False

    def backup(self, destination: Path) -> int:
        if Path(os.path.realpath(destination)) == self.path or Path(f"{destination}-wal").exists():
            raise BadInput(
                f"{destination} is a store that has been in use, not a backup. Choose another file."
            )
        with self.reading:
            with self._explained():
                source = self._readable()
            if source is None:
                raise NotFound(f"There is no store at {self.target.label} yet, so nothing to back up.")
            try:
                return opening.copy_store(source, destination)
            except OSError as error:
                raise BadInput(f"Cannot write {destination}: {error.strerror}.") from None
            except apsw.Error as error:
                raise opening.explain(error, str(destination)) from None

    def disconnect(self) -> None:
        for connection in (self._reader, self._writer):
            if connection:
                connection.close(force=True)
        self._reader = self._writer = None
        self._bell.close()

    def _readable(self) -> apsw.Connection | None:
        """None while the store is still to be created."""
        if self._was_replaced("reader") and self._reader:
            self._reader.close()
            self._reader = None
        if self._reader is None:
            if not self._exists():
                return None
            connection = opening.connect(self.path, _READER_PATIENCE_S, writable=False)
            if (version := opening.version_of(connection, self.target.label)) is None:
                connection.close()
                return None
            self.check_version(version)
            connection.pragma("temp_store", "memory")
            self._reader = connection
        return self._reader

    def _writable(self, syncs: bool) -> apsw.Connection:
        if self._writer and (now := time.monotonic()) > self._check_writer_at:
            self._check_writer_at = now + 1
            if self._was_replaced("writer"):
                self._writer.close()
                self._writer = None
                raise Unavailable(f"{self.target.label} was deleted or replaced while in use. Try again.")
        if self._writer is None:
            self._writer, self._writer_syncs = self._open_writer(), None
            self._was_replaced("writer")
        if syncs is not self._writer_syncs:
            opening.set_durability(self._writer, syncs=syncs)
            self._writer_syncs = syncs
        return self._writer

    def _open_writer(self) -> apsw.Connection:
        if self.target.is_default:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._may_create:
            opening.check_place(self.path, self.target.label)
        else:
            self._exists()
        connection = opening.open_for_writing(self.path, self.target.label, self.patience_s)
        self.check_version(opening.version_of(connection, self.target.label) or 0)
        opening.tune(connection)
        return connection

    def _exists(self) -> bool:
        """False only for the default store: any other that is missing was probably mistyped."""
        opening.check_place(self.path, self.target.label)
        if self.path.exists() or self.target.is_default:
            return self.path.exists()
        raise NotFound(f"There is no store at {self.path}. Check the path; `qtop work` creates a new one.")

    def _was_replaced(self, role: str) -> bool:
        try:
            inode = self.path.stat().st_ino
        except FileNotFoundError:
            inode = None
        before, self._inodes[role] = self._inodes.get(role), inode
        if replaced := before not in (None, inode):
            self.forget_lanes()
        return replaced

    def _sync_log(self) -> None:
        # The level is fixed before a transaction knows what it will claim. SQLite locks nothing in this file.
        log = os.open(f"{self.path}-wal", os.O_RDWR)
        try:
            os.fsync(log)
        finally:
            os.close(log)

    def _data_version(self) -> int:
        with self.writing, self._explained():
            return int(self._writable(bool(self._writer_syncs)).execute("PRAGMA data_version").get)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError) as error:
            raise opening.explain(error, self.target.label) from None


def _roll_back(connection: apsw.Connection) -> None:
    if connection.in_transaction:
        connection.execute("ROLLBACK")
