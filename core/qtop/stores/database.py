"""The seam between the queue operations and a database.

Operations are written in the SQL that SQLite and PostgreSQL share, plus `$1` parameters,
`= ANY(...)` for a list, `greatest`, `ILIKE`, `FOR UPDATE` and `INDEXED BY`. Each database rewrites
or drops the ones it lacks.
"""

import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import msgspec

from qtop.errors import Unsupported
from qtop.stores.records import Options
from qtop.stores.tally import Tally
from qtop.targets import Target

SCHEMA_VERSION = 1

Row = tuple[Any, ...]
T = TypeVar("T")
P = ParamSpec("P")


class Transaction(ABC):
    def __init__(self, now: float, tick: float, boot: str, lanes: dict[int, Options]) -> None:
        self.now = now  # Wall time, for schedules.
        self.tick = tick  # The clock for liveness, which compares only within one `boot`.
        self.boot = boot
        self.tally = Tally(now)
        self.wakes_workers = False
        self.must_sync = False
        self._lanes = lanes

    @abstractmethod
    def rows(self, sql: str, *parameters: object) -> list[Row]: ...

    @abstractmethod
    def run(self, sql: str, *parameters: object) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def run_each(self, sql: str, parameters: Sequence[Row]) -> None: ...

    @abstractmethod
    def insert_jobs(
        self, lane: int, phase: int, at: float, payloads: list[str], twins: list[str] | None
    ) -> list[int]:
        """New, never reused ids, rising in the order given."""

    @abstractmethod
    def first_in_lanes(self, condition: str, order: str) -> str:
        """A query for the `at` and `id` of the first $2 jobs in the lanes $1, which reads few others."""

    def lane(self, lane: int) -> Options:
        if lane not in self._lanes:
            for known, options in self.rows("SELECT id, options FROM lanes"):
                if known not in self._lanes:
                    self._lanes[known] = msgspec.json.decode(options, type=Options)
        return self._lanes[lane]

    def age(self, at: float) -> float:
        """Never negative, though the clock may have stepped back."""
        return round(max(0.0, self.now - at), 3)

    def note(self, actor: str, action: str, message: str) -> None:
        sql = "INSERT INTO events (at, actor, action, message) VALUES ($1, $2, $3, $4)"
        self.run(sql, self.now, storable(actor), action, storable(message))


class Listener(Protocol):
    """Tells a supervisor when to look for work."""

    def fileno(self) -> int | None:
        """Becomes readable when `heard` is worth calling. It may change after each such call."""

    def heard(self) -> bool:
        """Whether another process may have changed the store. Call it ten times a second regardless."""

    def close(self) -> None: ...


class Database(ABC):
    """One connection for reading and one for writing, opened at need, so a blocked write blinds no one."""

    def __init__(self, target: Target, sync: str, patience_s: float) -> None:
        self.target = target
        self.syncs = sync == "full"
        self.patience_s = patience_s
        self.lanes: dict[int, Options] = {}
        self.lane_ids: dict[Options, int] = {}
        self.reading = threading.RLock()
        self.writing = threading.RLock()
        _databases.add(self)

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def read(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    def write(self, work: Callable[[Transaction], T], *, durable: bool) -> T:
        """All of it or none. `work` may be run again if it collides with another writer."""

    @abstractmethod
    def add_job(self, lane: int, payload: str) -> int:
        """One plain, pending job, by the quickest durable way."""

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

    def known_lane(self, options: Options) -> int | None:
        return self.lane_ids.get(options)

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
        """For when the store may have been replaced."""
        self.lanes, self.lane_ids = {}, {}

    def check_version(self, version: int) -> None:
        if version != SCHEMA_VERSION:
            raise Unsupported(
                f"{self.target.label} has schema version {version}, which is newer than this qtop's "
                f"({SCHEMA_VERSION}). Upgrade qtop."
            )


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


def storable(text: str) -> str:
    """Without NULs, which PostgreSQL refuses, or lone surrogates, which are not UTF-8."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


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
