"""Connections and transactions on one SQLite file."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from qtop.errors import BadInput, NotFound, QtopError, Refused, Unavailable
from qtop.stores.database import Database, Listener, T, Transaction
from qtop.stores.records import JobOptions
from qtop.stores.sqlite import opening
from qtop.stores.sqlite.backup import copy_store
from qtop.stores.sqlite.errors import explain
from qtop.stores.sqlite.files import FileGuard
from qtop.stores.sqlite.host import stalled_writer, write_fault
from qtop.stores.sqlite.transaction import SqliteTransaction
from qtop.stores.sqlite.wakeup import FifoListener, Notifier
from qtop.stores.states import PENDING
from qtop.stores.versions import SCHEMA_VERSION, require_current
from qtop.targets import Target

# In a store of another version the id is not a number, and so the statement fails.
_ADD_JOB = f"""INSERT INTO jobs (id, state, lane, state_at, created_at, payload) VALUES ((
    SELECT iif(version = {SCHEMA_VERSION},
        max(last_counted_id, coalesce((SELECT max(id) FROM jobs), 0)) + 1, 'no')
    FROM meta), {PENDING}, ?1, ?2, ?2, ?3)"""
_COUNT_EVERY = 1024
_CHECK_FILES_EVERY_S = 0.001
_READER_LOCK_TIMEOUT_S = 5
_VACUUM_PAGES = 500


class _Writer:
    def __init__(self, connection: apsw.Connection, path: Path) -> None:
        self.connection = connection
        self.cursor = connection.cursor()
        self.files = FileGuard(connection, path)
        self.syncs: bool | None = None
        self.checked_at = 0.0

    def close(self) -> None:
        if self.files.is_overwritten():
            self.connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self.files.close()
        self.connection.close(force=True)


class SqliteDatabase(Database):
    is_shared_by_hosts = False

    def __init__(
        self, target: Target, sync: str, lock_timeout_s: float, *, is_seldom_written: bool = False
    ) -> None:
        super().__init__(target, sync, lock_timeout_s)
        self._is_seldom_written = is_seldom_written  # Its log is then kept short.
        self.path = Path(os.path.realpath(target.address))
        self._side_folder = Path(f"{self.path}-run")
        self._notifier = Notifier(self._side_folder)
        self._was_there = False
        self._reader: apsw.Connection | None = None
        self._reader_files: list[int | None] = []
        self._writer: _Writer | None = None
        self._may_create = False

    def create(self) -> None:
        self._may_create = True
        with self.writing, self._explained():
            self._writable(self.syncs)

    def migrate(self) -> int:
        with self.writing, self._explained():
            self._require_file()
            with closing(
                opening.open_for_writing(self.path, self.target.label, self.lock_timeout_s)
            ) as connection:
                version = opening.migrate(connection, self.target.label)
        require_current(max(version, SCHEMA_VERSION), self.target.label)
        return version

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self.reading, self._explained():
            if (connection := self._readable()) is None:
                return work(SqliteTransaction(opening.empty_store(), {}))
            try:
                # The first read fixes what is seen, and the clocks must not be older than that.
                self._require_current(connection.execute("BEGIN; PRAGMA user_version").get)
                return work(SqliteTransaction(connection, self.lanes))
            finally:
                opening.roll_back(connection)

    def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        with self.writing:
            try:
                writer = self._writable(durable and self.syncs)
                self._check_files(writer, time.time())
                try:
                    self._require_current(writer.cursor.execute("BEGIN IMMEDIATE; PRAGMA user_version").get)
                    tx = SqliteTransaction(writer.connection, self.lanes)
                    tx.count_single_enqueues()
                    result = work(tx)
                    tx.save_counters()
                    writer.cursor.execute("COMMIT")
                except BaseException:
                    self.forget_lanes()  # The number of one that it made will be given to another.
                    raise
                finally:
                    opening.roll_back(writer.connection)
                # A transaction's level is fixed before it knows what it will claim.
                if self.syncs and any(each.must_not_repeat for each in tx.started):
                    os.fsync(writer.files.log)
            except (apsw.Error, OSError) as error:
                raise self._write_error(error) from None
            if not writer.files.is_intact():
                raise self._abandon_files()
            if tx.wakes_workers:
                self._notifier.notify()
            return result

    def add_job(self, options: JobOptions, payload: str) -> int | None:
        with self.writing:
            writer, lane = self._writer, self.lane_ids.get(options)
            if writer is None or lane is None:
                return None
            try:
                if writer.syncs is not self.syncs:
                    self._writable(self.syncs)
                if not 0 <= (now := time.time()) - writer.checked_at < _CHECK_FILES_EVERY_S:
                    self._check_files(writer, now)
                writer.cursor.execute(_ADD_JOB, (lane, now, payload))
            except (apsw.MismatchError, apsw.SQLError):
                return None  # The schema has changed, which a whole transaction will explain.
            except (apsw.Error, OSError) as error:
                raise self._write_error(error) from None
            if not writer.files.is_intact():
                raise self._abandon_files()
            job_id = writer.connection.last_insert_rowid()
            self._notifier.notify()
        if not job_id % _COUNT_EVERY:
            with suppress(Unavailable):  # The job is stored, and the next writer will count it.
                self.write(lambda tx: None, durable=False)
        return job_id

    def listen(self) -> Listener:
        with self._explained():
            listener = FifoListener(self.lock_folder(), self.path.stat().st_mode & 0o666, self._data_version)
        self._notifier.own_fifo = listener.path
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
            connection = self._writable(syncs=False).connection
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
                return copy_store(source, destination)
            except OSError as error:
                raise BadInput(f"Cannot write {destination}: {error.strerror}.") from None
            except apsw.Error as error:
                raise explain(error, str(destination)) from None

    def disconnect(self) -> None:
        if self._reader:
            self._reader.close(force=True)
        if self._writer:
            self._writer.close()
        self._reader = self._writer = None
        self._notifier.close()

    def _readable(self) -> apsw.Connection | None:
        """None while the default store is still to be created."""
        opening.refuse_foreign_log(self.path, self.target.label)
        if self._reader and self._inodes() != self._reader_files:
            self._reader.close()
            self._reader = None
        if self._reader is None:
            if self.target.is_default and not self.path.exists():
                return None
            self._require_file()
            connection = opening.connect(self.path, _READER_LOCK_TIMEOUT_S, writable=False)
            if opening.version_of(connection, self.target.label) is None:
                connection.close()
                return None
            connection.pragma("temp_store", "memory")
            self._reader, self._reader_files, self.lanes = connection, self._inodes(), {}
        return self._reader

    def _writable(self, syncs: bool) -> _Writer:
        if self._writer is None:
            self._writer = _Writer(self._open_writer(), self.path)
            self.forget_lanes()
        if syncs is not self._writer.syncs:
            opening.set_durability(
                self._writer.connection, syncs=syncs, is_seldom_written=self._is_seldom_written
            )
            self._writer.syncs = syncs
        return self._writer

    def _open_writer(self) -> apsw.Connection:
        label = self.target.label
        if self.target.is_default:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._may_create or self.target.is_default:
            opening.check_place(self.path, label)
        else:
            self._require_file()
        connection = opening.open_for_writing(self.path, label, self.lock_timeout_s)
        if self._may_create and (opening.version_of(connection, label) or 0) < SCHEMA_VERSION:
            self.migrate()
        self._require_current(opening.version_of(connection, label) or 0)
        opening.tune(connection)
        return connection

    def _require_file(self) -> None:
        opening.check_place(self.path, self.target.label)
        if not self.path.exists():
            cause = "It was deleted or replaced while in use" if self._was_there else "Check the path"
            raise NotFound(f"There is no store at {self.path}. {cause}; `qtop work` creates a new one.")
        self._was_there = True

    def _require_current(self, version: int) -> None:
        require_current(version, self.target.label)

    def _inodes(self) -> list[int | None]:
        inodes: list[int | None] = []
        for suffix in ("", "-wal", "-shm"):
            try:
                inodes.append(os.stat(f"{self.path}{suffix}").st_ino)  # noqa: PTH116
            except FileNotFoundError:
                inodes.append(None)
        return inodes

    def _check_files(self, writer: _Writer, now: float) -> None:
        """Before a write, which would damage a store that has been put in the old one's place."""
        if writer.files.is_overwritten() or not writer.files.is_intact():
            raise self._abandon_files()
        writer.checked_at = now

    def _write_error(self, error: apsw.Error | OSError) -> QtopError:
        if self._writer and not self._writer.files.is_intact():
            return self._abandon_files()
        return explain(error, self.target.label)

    def _abandon_files(self) -> Unavailable:
        assert self._writer
        if not self._writer.files.is_overwritten():
            with suppress(apsw.Error):  # If only the log was deleted, this saves what was in it.
                self._writer.connection.wal_checkpoint()
        # SQLite shares one index among a process's connections, so it must let go of them all.
        with self.reading:
            self.disconnect()
        return Unavailable(
            f"{self.target.label}, or its -wal or -shm file, was deleted or replaced while in use. "
            "Jobs that were in it may be gone."
        )

    def _data_version(self) -> int:
        with self.writing, self._explained():
            writer = self._writer or self._writable(self.syncs)
            return int(writer.cursor.execute("PRAGMA data_version").get)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError) as error:
            raise explain(error, self.target.label) from None
