"""The seam between the queue operations and a database.

Operations are written in the SQL that SQLite and PostgreSQL share, plus `:name` parameters,
`= ANY(...)` for a list, `greatest`, `ILIKE`, `FOR UPDATE` and `INDEXED BY`. Each database rewrites
or drops the ones it lacks. Readers take counts from `current_counters`, which is `counters` together with
any jobs that a database has put off counting.

Two planner hints recur. `INDEXED BY` names the index that a query must use, because the tables swing
between empty and huge faster than statistics follow. `column + 0` hides a column from the planner, so
that it filters the rows of a better index and is not used to pick one.
"""

import functools
import os
import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import starmap
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import msgspec
from msgspec import Struct

from qtop.errors import Unsupported
from qtop.stores.counters import CounterChanges
from qtop.stores.records import JobOptions, LogEntry
from qtop.targets import Target

PARAMETER = r"(?<![:\w]):([a-z_]\w*)"
T = TypeVar("T")
P = ParamSpec("P")


def columns(shape: type[Struct], **expressions: str) -> str:
    """The select list whose rows `Transaction.fetch` makes into `shape`. A field is its column by default."""
    return ", ".join(expressions.get(name, name) for name in shape.__struct_fields__)


def like_pattern(text: str) -> str:
    """For `ILIKE ... ESCAPE '!'`, to find text that holds this."""
    # The databases may fold only ASCII case, so any other character stands for any character.
    return "%" + re.sub(r"[^\x20-\x7e]", "_", re.sub(r"([!%_])", r"!\1", text)) + "%"


class JobColumns(Struct):
    """Of new jobs. None of it holds a line break."""

    payloads: list[str]
    dedupe_keys: list[str] | None
    lock_keys: list[str] | None


class Table(Struct):
    sql: str
    parameters: dict[str, object]


class Transaction(ABC):
    overlaps_writers = False  # If so, each statement may see more of their commits than the last.

    def __init__(self, now: float, clock: float, boot_id: str, lanes: dict[int, JobOptions]) -> None:
        self.now = now  # Wall time, for schedules.
        # The parameters of a heartbeat. `clock` cannot be stepped, but compares only within one boot.
        self.clocks: dict[str, Any] = {"now": now, "clock": clock, "boot_id": boot_id}
        self.counters = CounterChanges(now)
        self.wakes_workers = False
        self.started: list[JobOptions] = []  # Of the jobs that it started, some of which need it synced.
        self._lanes = lanes

    @abstractmethod
    def rows(self, sql: str, /, **parameters: object) -> list[Any]:
        """Tuples, to be unpacked beside the query. Parameters that it does not name are ignored."""

    @abstractmethod
    def run(self, sql: str, /, **parameters: object) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def run_each(self, sql: str, parameters: Sequence[Mapping[str, Any]]) -> None:
        """It need not wait for the database, so an error may come from a later call."""

    @abstractmethod
    def insert_jobs(self, lane: int, state: int, due_at: float, jobs: JobColumns) -> list[int]:
        """New, never reused ids, rising in the order given."""

    @abstractmethod
    def table(self, name: str, **columns: list[int] | list[float]) -> Table:
        """For a FROM clause: these numbers, as rows."""

    @abstractmethod
    def first_in_lanes(self, condition: str, order: str) -> str:
        """A query for `state_at` and `id` of the first `:limit` jobs in `:lanes`, which reads few others."""

    def fetch(self, shape: Callable[..., T], sql: str, /, **parameters: object) -> list[T]:
        """For a query that selects `columns(shape)`."""
        return list(starmap(shape, self.rows(sql, **parameters)))

    def values(self, sql: str, /, **parameters: object) -> list[Any]:
        """For a query that selects one column."""
        return [value for (value,) in self.rows(sql, **parameters)]

    def options(self, lane: int) -> JobOptions:
        if lane not in self._lanes:
            self._read_lanes()
        return self._lanes[lane]

    def all_lanes(self) -> dict[int, JobOptions]:
        if self.values("SELECT count(*) FROM lanes") != [len(self._lanes)]:
            self._read_lanes()
        return self._lanes

    def _read_lanes(self) -> None:
        for lane, options in self.rows("SELECT id, options FROM lanes"):
            if lane not in self._lanes:
                self._lanes[lane] = msgspec.json.decode(options, type=JobOptions)

    def age(self, at: float) -> float:
        """Never negative, though the clock may have stepped back."""
        return round(max(0.0, self.now - at), 3)

    def storable(self, text: str) -> str:
        """Without NULs, which PostgreSQL refuses, or lone surrogates, which are not UTF-8."""
        return text.encode(errors="replace").decode().replace("\0", "\ufffd")

    def log(self, entry: LogEntry) -> None:
        self.run(
            """INSERT INTO events (at, actor, action, message, level, job)
            VALUES (:now, :actor, :action, :message, :level, :job)""",
            level=entry.level,
            job=entry.job,
            now=self.now,
            actor=self.storable(entry.actor),
            action=entry.action,
            message=self.storable(entry.message),
        )


class Listener(Protocol):
    """Tells a supervisor when to look for work."""

    def fileno(self) -> int | None:
        """Becomes readable when `has_changes` is worth calling. It may change after each such call."""

    def has_changes(self) -> bool:
        """Whether another process may have changed the store. Call it ten times a second regardless."""

    def close(self) -> None: ...


class Database(ABC):
    """One connection for reading and one for writing, opened at need, so a blocked write blocks no read."""

    is_shared_by_hosts: bool

    def __init__(self, target: Target, sync: str, lock_timeout_s: float) -> None:
        self.target = target
        self.syncs = sync == "full"
        self.lock_timeout_s = lock_timeout_s
        self.lanes: dict[int, JobOptions] = {}
        self.lane_ids: dict[JobOptions, int] = {}
        self.reading = threading.RLock()
        self.writing = threading.RLock()
        _databases.add(self)

    @abstractmethod
    def create(self) -> None:
        """Make the store if it is missing, and migrate it if it is old: now, and at each reconnection."""

    @abstractmethod
    def migrate(self) -> int:
        """Bring a store that exists up to date. Returns the version that it had."""

    @abstractmethod
    def read(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        """All of it or none. `work` may be run again if it collides with another writer."""

    @abstractmethod
    def add_job(self, options: JobOptions, payload: str) -> int | None:
        """One plain, pending job, by the quickest durable way. None if its lane is not in `lane_ids`."""

    @abstractmethod
    def listen(self) -> Listener: ...

    @abstractmethod
    def lock_folder(self) -> Path:
        """An existing folder where this host's supervisors of this store keep their lock files."""

    @abstractmethod
    def fault(self) -> str | None:
        """Why nobody can write to the store, found without writing."""

    @abstractmethod
    def tidy(self) -> None:
        """Quick, frequent housekeeping."""

    @abstractmethod
    def vacuum_step(self) -> bool:
        """A short step of the daily vacuum and analyze. True while there is more to do."""

    @abstractmethod
    def disconnect(self) -> None: ...

    def blocking_process(self) -> int | None:
        """A process on this host that has held up all writes for some time."""
        return None

    def backup(self, destination: Path) -> int:
        """Returns the number of jobs in the copy."""
        raise Unsupported("qtop backup is for SQLite stores. For PostgreSQL use: pg_dump --schema=qtop")

    def close(self) -> None:
        """A call that hangs on another thread keeps its connection: a console must still be able to quit."""
        with ExitStack() as held:
            for lock in (self.writing, self.reading):
                if not lock.acquire(timeout=0.5):
                    return
                held.callback(lock.release)
            self.disconnect()

    def forget_lanes(self) -> None:
        """For each new connection: the store may have been replaced, and its lanes numbered otherwise."""
        self.lanes, self.lane_ids = {}, {}


class Operations:
    def __init__(self, database: Database) -> None:
        self.database = database


Group = TypeVar("Group", bound=Operations)
Operation = Callable[Concatenate[Group, Transaction, P], T]
Method = Callable[Concatenate[Group, P], T]


def reads(operation: Operation[Group, P, T]) -> Method[Group, P, T]:
    """Runs the method in a read transaction, which it gets as its first argument."""

    @functools.wraps(operation)
    def method(self: Group, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.database.read(lambda tx: operation(self, tx, *args, **kwargs))

    return method


def writes(*, durable: bool) -> Callable[[Operation[Group, P, T]], Method[Group, P, T]]:
    """Runs the method in a write transaction. A durable one reaches the disk before it returns."""

    def decorate(operation: Operation[Group, P, T]) -> Method[Group, P, T]:
        @functools.wraps(operation)
        def method(self: Group, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return self.database.write(lambda tx: operation(self, tx, *args, **kwargs), durable=durable)

        return method

    return decorate


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking: list[Database] = []


def _before_fork() -> None:
    # A connection that crosses a fork corrupts SQLite's locks and PostgreSQL's stream.
    for database in list(_databases):
        database.writing.acquire()
        database.reading.acquire()
        _forking.append(database)
        database.disconnect()


def _after_fork() -> None:
    while _forking:
        database = _forking.pop()
        database.reading.release()
        database.writing.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
