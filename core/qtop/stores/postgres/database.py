"""Connections and transactions on PostgreSQL. Everything lives in the schema `qtop`."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psycopg

from qtop.config import state_folder
from qtop.errors import BadInput, NotFound, QtopError, Refused
from qtop.stores.database import Database, Listener, T, Transaction
from qtop.stores.phases import PENDING
from qtop.stores.postgres.connecting import Connection, connect, translated
from qtop.stores.postgres.listener import CHANNEL, NotifyListener
from qtop.stores.postgres.transaction import OWN_SHARD, PostgresTransaction
from qtop.stores.records import Options
from qtop.stores.tally import ADDING_UP, INTO_TALLIES, SLOT_S, TOTALS
from qtop.targets import Target

_NOW = "extract(epoch FROM clock_timestamp())::float8"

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
    "idle_in_transaction_session_timeout": "10s",  # A cut-off host must not keep its row locks.
}

_ADD_JOB = f"""WITH job AS (
        INSERT INTO qtop.jobs (lane, state, at, created, payload)
        SELECT $1, {PENDING}, now, now, $2 FROM (SELECT {_NOW} AS now) AS clock RETURNING id, at
    ), counted AS (
        {INTO_TALLIES.replace("tallies", "qtop.tallies")}
        SELECT {OWN_SHARD}, slot, 0, $1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0
        FROM job, unnest(ARRAY[0, floor(at / {SLOT_S})]) AS slot {ADDING_UP})
    SELECT id, set_config('synchronous_commit', $3, TRUE) FROM job""".encode()

_FOLD = f"""WITH folded AS (
        DELETE FROM tallies WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM tallies WHERE slot = 0 AND shard > 0 FOR UPDATE SKIP LOCKED)) RETURNING *)
    {INTO_TALLIES} SELECT 0, 0, cause, lane, {TOTALS} FROM folded GROUP BY cause, lane ORDER BY cause, lane
    {ADDING_UP}"""

_TABLE_LOCKER = """SELECT pid FROM pg_locks WHERE granted AND mode IN (
        'ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND relation IN ('qtop.jobs'::regclass, 'qtop.workers'::regclass, 'qtop.tallies'::regclass)"""

_DEAD_ROWS = "SELECT pg_stat_get_dead_tuples('qtop.jobs'::regclass)"
_MOST_DEAD_ROWS = 100_000

_COLLISIONS = (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected)
_TRIES = 20


class Session:
    """A connection that is known to reach a store of the right version."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.cursor: psycopg.RawCursor[Any] = psycopg.RawCursor(connection)
        pid, level = self.script("SELECT pg_backend_pid(), current_setting('synchronous_commit')")[0]
        self.synced_commit = "on" if level == "off" else level
        # A pooler gives out process ids of its own, and may lose prepared statements and LISTENs.
        self.is_pooled = pid != connection.info.backend_pid
        connection.prepare_threshold = None if self.is_pooled else 1

    def script(self, sql: str) -> list[Any]:
        """Several statements in one round trip. Returns the last one's rows."""
        self.cursor.execute(sql.encode(), prepare=False)
        while self.cursor.nextset():
            pass
        return self.cursor.fetchall() if self.cursor.description else []

    def is_alive(self) -> bool:
        """Finds a connection that the server has closed, before anything is risked on it."""
        try:
            for _ in range(2):  # The server's last words come before the end of the stream.
                self.connection.pgconn.consume_input()
        except psycopg.OperationalError:
            return False
        return not self.connection.closed


class PostgresDatabase(Database):
    def __init__(self, target: Target, sync: str, patience_s: float) -> None:
        super().__init__(target, sync, patience_s)
        self._sessions: dict[str, Session] = {}
        self._may_create = False
        self._vacuum: threading.Thread | None = None

    def create(self) -> None:
        self._may_create = True
        with self.writing, translated(self.target):
            self._session("writer")

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self.reading, translated(self.target):
            session = self._session("reader")
            try:
                return work(self._begin(session, "ISOLATION LEVEL REPEATABLE READ READ ONLY", 3))
            finally:
                self._end("reader")

    def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        with self.writing, translated(self.target):
            for _ in range(_TRIES):
                with suppress(*_COLLISIONS):
                    return self._write_once(work, durable)
                time.sleep(0.002)
            return self._write_once(work, durable)

    def add_job(self, lane: int, payload: str) -> int:
        with self.writing, translated(self.target):
            session = self._session("writer")
            level = session.synced_commit if self.syncs else "off"
            ((job_id, _),) = session.cursor.execute(_ADD_JOB, (lane, payload, level)).fetchall()
            self._ring(session)
            return int(job_id)

    def known_lane(self, options: Options) -> int | None:
        with self.writing, translated(self.target):
            self._session("writer")  # A new connection forgets the lanes: a failover may have lost some.
            return super().known_lane(options)

    def listen(self) -> Listener:
        def can_listen() -> bool:
            session = self._sessions.get("writer")
            return session is not None and not session.connection.closed and not session.is_pooled

        return NotifyListener(self._connect, can_listen)

    def lock_folder(self) -> Path:
        with self.writing, translated(self.target):
            ((identity,),) = self._session("writer").script("SELECT identity FROM qtop.meta")
        folder = state_folder() / f"postgres-{identity}"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(f"Cannot create {folder}: {error.strerror}. Set XDG_STATE_HOME or HOME.") from None
        return folder

    def fault(self) -> str | None:
        lockers = self.read(lambda tx: tx.rows(_TABLE_LOCKER))
        return f"the store is locked by PostgreSQL process {lockers[0][0]}" if lockers else None

    def tidy(self) -> None:
        self.write(lambda tx: tx.run(_FOLD), durable=False)
        # Every claim steps over the dead index entries, and autovacuum comes but once a minute.
        if self.read(lambda tx: tx.rows(_DEAD_ROWS))[0][0] > _MOST_DEAD_ROWS:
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
        # Autovacuum stands behind this, so a failure costs nothing.
        with suppress(QtopError, psycopg.Error), self._connect() as connection:
            connection.reply_timeout_s = None
            connection.execute(
                "VACUUM (ANALYZE, SKIP_LOCKED) qtop.jobs, qtop.tallies, qtop.workers, qtop.events"
            )

    def _write_once(self, work: Callable[[Transaction], T], durable: bool) -> T:
        session = self._session("writer")
        try:
            tx = self._begin(session, "ISOLATION LEVEL READ COMMITTED", self.patience_s)
            result = work(tx)
            tx.save_tally()
            level = session.synced_commit if self.syncs and (durable or tx.must_sync) else "off"
            session.script(f"SET LOCAL synchronous_commit = {level}; COMMIT")
        finally:
            self._end("writer")
        if tx.wakes_workers:
            self._ring(session)
        return result

    def _begin(self, session: Session, mode: str, patience_s: float) -> PostgresTransaction:
        settings = _SETTINGS | {"lock_timeout": f"{round(patience_s * 1000)}ms"}
        local = "".join(f"SET LOCAL {name} = '{value}';" for name, value in settings.items())
        ((now,),) = session.script(f"BEGIN {mode}; {local} SELECT {_NOW}")
        return PostgresTransaction(session.cursor, now, self.lanes)

    def _end(self, role: str) -> None:
        session = self._sessions[role]
        status = session.connection.pgconn.transaction_status
        if status != psycopg.pq.TransactionStatus.IDLE:
            try:
                # psycopg forgets its prepared statements at a ROLLBACK.
                session.script("COMMIT" if role == "reader" else "ROLLBACK")
            except psycopg.Error:
                self._sessions.pop(role).connection.close()

    def _ring(self, session: Session) -> None:
        # After the commit: inside it, NOTIFY would make producers wait for the disk one by one.
        with suppress(psycopg.Error):
            session.script(f"NOTIFY {CHANNEL}")

    def _connect(self) -> Connection:
        connection = connect(self.target, self.target.address)
        connection.reply_timeout_s = self.patience_s + 9
        return connection

    def _session(self, role: str) -> Session:
        if role in self._sessions and not self._sessions[role].is_alive():
            self._sessions.pop(role).connection.close()
        if role not in self._sessions:
            connection = self._connect()
            try:
                session = Session(connection)
                self._check_schema(session, may_create=self._may_create and role == "writer")
            except BaseException:
                connection.close()
                raise
            self.forget_lanes()
            self._sessions[role] = session
        return self._sessions[role]

    def _check_schema(self, session: Session, *, may_create: bool) -> None:
        tables = (
            "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'qtop'"
        )
        found = session.script(tables)
        if not found and may_create:
            session.script("BEGIN; SELECT pg_advisory_xact_lock(hashtext('qtop schema'))")
            if not session.script("SELECT 1 FROM pg_namespace WHERE nspname = 'qtop'"):
                session.script("CREATE SCHEMA qtop")
            if not session.script(tables):
                session.script(
                    "SET LOCAL search_path = qtop;" + Path(__file__).with_name("schema.sql").read_text()
                )
            found = session.script(f"COMMIT; {tables}")
        if not found:
            raise NotFound(f"There is no qtop store in {self.target.label}. `qtop work` creates one.")
        if not {("meta",), ("lanes",)} <= set(found):
            raise BadInput(f"The schema 'qtop' in {self.target.label} belongs to another program.")
        self.check_version(session.script("SELECT version FROM qtop.meta")[0][0])
