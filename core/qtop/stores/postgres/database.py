"""Connections and transactions on PostgreSQL. Everything lives in the schema `qtop`."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import psycopg

from qtop.config import writable_state_folder
from qtop.errors import QtopError, Refused, Unavailable
from qtop.stores.counters import BUCKET_S, TOTALS, adding_to_counters
from qtop.stores.database import Database, Listener, T, Transaction
from qtop.stores.postgres import schema
from qtop.stores.postgres.connecting import Connection, connect, translated
from qtop.stores.postgres.listener import CHANNEL, NotifyListener
from qtop.stores.postgres.session import LANES_OID, NOW, Session
from qtop.stores.postgres.transaction import OWN_SHARD, PostgresTransaction, Statement
from qtop.stores.records import JobOptions
from qtop.stores.states import PENDING
from qtop.stores.versions import SCHEMA_VERSION, NoStore, require_current
from qtop.targets import Target

Role = Literal["reader", "writer"]

# Per transaction, so that they hold behind a pooler. The tables swing between empty and huge
# faster than statistics follow, and only index probes are quick at both ends.
_SETTINGS = {
    "search_path": "qtop",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "extra_float_digits": "3",  # Times are read and then compared with the stored ones.
    "idle_in_transaction_session_timeout": "10s",  # A cut-off host must not keep its row locks.
}
_SET = ", ".join(f"set_config('{name}', '{value}', TRUE)" for name, value in _SETTINGS.items())
_CONFIGURE = f"SELECT {_SET}, set_config('lock_timeout', $1, TRUE)".encode()
# Reading `meta` also makes a migration wait for this transaction, and later ones for the migration.
_FIRST_READ = f"SELECT {NOW}, version, {LANES_OID} FROM meta".encode()
_COUNT_ONE_JOB = adding_to_counters(
    ("shard", "bucket", "lane", "pending", "enqueued"),
    f"SELECT {OWN_SHARD}, bucket, :lane, 1, 1 "
    f"FROM job, unnest(ARRAY[0, floor(state_at / {BUCKET_S})]) AS bucket",
    table="qtop.counters",
)
# It adds nothing to a store that has been migrated or replaced since this session last checked.
_ADD_JOB = Statement(f"""WITH job AS (
        INSERT INTO qtop.jobs (lane, state, state_at, created_at, payload)
        SELECT :lane, {PENDING}, now, now, :payload FROM (SELECT {NOW} AS now) AS clock, qtop.meta
        WHERE version = {SCHEMA_VERSION} AND {LANES_OID} = :lanes_oid RETURNING id, state_at
    ), counted AS ({_COUNT_ONE_JOB})
    SELECT id, set_config('synchronous_commit', :level, TRUE) FROM job""")
_FOLD_SHARDS = """WITH folded AS (
        DELETE FROM counters WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM counters WHERE bucket = 0 AND shard > 0 FOR UPDATE SKIP LOCKED)) RETURNING *)
    """ + adding_to_counters(
    ("bucket", "cause", "lane", *TOTALS),
    f"SELECT 0, cause, lane, {', '.join(TOTALS.values())} FROM folded "
    "GROUP BY cause, lane ORDER BY cause, lane",
)
_TABLE_LOCKER = """SELECT min(pid) FROM pg_locks WHERE granted AND mode IN (
        'ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND relation IN ('qtop.jobs'::regclass, 'qtop.workers'::regclass, 'qtop.counters'::regclass)"""
# For everyone, and not only for a role that is meant to watch. The CASE spares most polls a slow view.
_IS_READ_ONLY = """CASE WHEN current_setting('default_transaction_read_only') = 'on' THEN (
    SELECT source IN ('database', 'configuration file') FROM pg_settings
    WHERE name = 'default_transaction_read_only') END"""
_DEAD_ROWS = "SELECT pg_stat_get_dead_tuples('qtop.jobs'::regclass)"
_MOST_DEAD_ROWS = 100_000
_COLLISIONS = (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected)
# After these a lone statement has changed nothing, and a whole transaction will succeed or say why not.
_NEEDS_TRANSACTION = (
    psycopg.errors.SerializationFailure,
    psycopg.errors.DeadlockDetected,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.ProgrammingError,
)
_TRIES = 20
_READER_LOCK_TIMEOUT_S = 3


class PostgresDatabase(Database):
    is_shared_by_hosts = True

    def __init__(self, target: Target, sync: str, lock_timeout_s: float) -> None:
        super().__init__(target, sync, lock_timeout_s)
        self._sessions: dict[Role, Session] = {}
        self._may_create = False
        self._vacuum: threading.Thread | None = None

    def create(self) -> None:
        self._may_create = True
        with self.writing, translated(self.target), self._session("writer"):
            pass

    def migrate(self) -> int:
        with translated(self.target), closing(self._connect()) as connection:
            session = Session(connection)
            self._existing_version(session)
            version = schema.migrate(session, self.target.label)
        require_current(max(version, SCHEMA_VERSION), self.target.label)
        return version

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self.reading, translated(self.target), self._session("reader") as session:
            result = work(self._begin(session, b"REPEATABLE READ READ ONLY", _READER_LOCK_TIMEOUT_S))
            _roll_back(session)
            return result

    def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        with self.writing, translated(self.target):
            for _ in range(_TRIES):
                with suppress(*_COLLISIONS):
                    return self._write_once(work, durable)
                time.sleep(0.002)
            return self._write_once(work, durable)

    def add_job(self, options: JobOptions, payload: str) -> int | None:
        with (
            self.writing,
            translated(self.target),
            suppress(*_NEEDS_TRANSACTION),
            self._session("writer") as session,
        ):
            if lane := self.lane_ids.get(options):
                level = session.synced_commit if self.syncs else "off"
                job = {"lane": lane, "payload": payload, "lanes_oid": session.lanes_oid, "level": level}
                session.pipeline.send(_ADD_JOB.sql, _ADD_JOB.bind(job))
                for job_id, _ in session.pipeline.rows():
                    _notify(session)
                    return int(job_id)
        return None

    def listen(self) -> Listener:
        def writer_pid() -> int | None:
            session = self._sessions.get("writer")
            return session.pid if session and not (session.connection.closed or session.is_pooled) else None

        return NotifyListener(self._connect, writer_pid)

    def lock_folder(self) -> Path:
        (identity,) = self.read(lambda tx: tx.values("SELECT identity FROM meta"))
        folder = writable_state_folder() / f"postgres-{identity}"
        try:
            folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise Refused(f"Cannot create {folder}: {error.strerror}. Set XDG_STATE_HOME.") from None
        return folder

    def fault(self) -> str | None:
        ((locker, is_read_only),) = self.read(
            lambda tx: tx.rows(f"SELECT ({_TABLE_LOCKER}), {_IS_READ_ONLY}")
        )
        if is_read_only:
            return "the store is unwritable: its database is set to be read-only"
        return f"the store is locked by PostgreSQL process {locker}" if locker else None

    def tidy(self) -> None:
        self.write(lambda tx: tx.run(_FOLD_SHARDS), durable=False)
        # Every claim steps over the dead index entries, and autovacuum comes but once a minute.
        if self.read(lambda tx: tx.values(_DEAD_ROWS))[0] > _MOST_DEAD_ROWS:
            self.vacuum_step()

    def vacuum_step(self) -> bool:
        if not (self._vacuum and self._vacuum.is_alive()):
            self._vacuum = threading.Thread(target=self._vacuum_all, daemon=True)
            self._vacuum.start()
        return False

    def disconnect(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].connection.close()

    def _vacuum_all(self) -> None:
        # Autovacuum does the same in the end, so a failure here costs nothing.
        with suppress(QtopError, psycopg.Error), self._connect() as connection:
            connection.execute(
                "VACUUM (ANALYZE, SKIP_LOCKED) qtop.jobs, qtop.counters, qtop.workers, qtop.events, "
                "qtop.runs, qtop.outputs"
            )

    def _write_once(self, work: Callable[[Transaction], T], durable: bool) -> T:
        with self._session("writer") as session:
            try:
                tx = self._begin(session, b"READ COMMITTED", self.lock_timeout_s)
                result = work(tx)
                tx.save_counters()
                level = session.synced_commit if self._must_sync(tx, durable) else "off"
                session.pipeline.send(b"SELECT set_config('synchronous_commit', $1, TRUE)", [level])
                session.pipeline.send(b"COMMIT")
                session.pipeline.reply()
            except psycopg.errors.ReadOnlySqlTransaction:
                session.connection.close()  # After a failover, the same name may lead to the new primary.
                raise
            if tx.wakes_workers:
                _notify(session)
            return result

    def _must_sync(self, tx: Transaction, durable: bool) -> bool:
        # A job outlives a crash of the server. If its claim did not, it could start again while it still ran.
        if any(job.is_exclusive or job.must_not_repeat for job in tx.started):
            return True
        return durable and self.syncs

    def _begin(self, session: Session, isolation: bytes, lock_timeout_s: float) -> PostgresTransaction:
        session.pipeline.send(b"BEGIN ISOLATION LEVEL " + isolation)
        session.pipeline.send(_CONFIGURE, [f"{round(lock_timeout_s * 1000)}ms"])
        session.pipeline.send(_FIRST_READ)
        try:
            ((now, version, lanes_oid),) = session.pipeline.rows()
        except psycopg.errors.UndefinedTable:
            session.connection.close()
            raise Unavailable(f"The store in {self.target.label} was dropped while in use.") from None
        require_current(version, self.target.label)
        if lanes_oid != session.lanes_oid:
            session.lanes_oid = lanes_oid
            self.forget_lanes()
        return PostgresTransaction(session, now, self.lanes)

    def _connect(self, role: Role = "writer") -> Connection:
        connection = connect(self.target, self.target.address, writes=role == "writer")
        connection.reply_timeout_s = self.lock_timeout_s + 9
        return connection

    @contextmanager
    def _session(self, role: Role) -> Iterator[Session]:
        """It is lent out, and taken back only if its replies are sure to be in step with its calls.

        So a signal handler can neither take another call's reply, nor leave one behind as it raises.
        """
        session = self._sessions.pop(role, None)
        if session and not session.pipeline.is_alive():
            session.connection.close()
        if not session or session.connection.closed:
            session = self._new_session(role)
        is_in_step = False
        try:
            yield session
            is_in_step = True
        except (psycopg.Error, QtopError):
            _roll_back(session)
            is_in_step = True
            raise
        finally:
            if not is_in_step or self._sessions.setdefault(role, session) is not session:
                session.connection.close()

    def _new_session(self, role: Role) -> Session:
        connection = self._connect(role)
        try:
            session = Session(connection)
            self._prepare(session, may_change=self._may_create and role == "writer")
        except BaseException:
            connection.close()
            raise
        self.forget_lanes()
        return session

    def _prepare(self, session: Session, *, may_change: bool) -> None:
        if may_change and schema.version_of(session, self.target.label) is None:
            schema.create(session)
        if self._existing_version(session) < SCHEMA_VERSION and may_change:
            schema.migrate(session, self.target.label)
        if may_change:
            require_current(self._existing_version(session), self.target.label)

    def _existing_version(self, session: Session) -> int:
        if (version := schema.version_of(session, self.target.label)) is None:
            raise NoStore(f"There is no qtop store in {self.target.label}. `qtop work` creates one.")
        return version


def _roll_back(session: Session) -> None:
    try:
        session.send_unawaited(b"ROLLBACK")
    except psycopg.Error:
        session.connection.close()


def _notify(session: Session) -> None:
    # After the commit: inside it, NOTIFY would make producers wait for the disk one by one.
    with suppress(psycopg.Error):
        session.send_unawaited(f"NOTIFY {CHANNEL}".encode())
