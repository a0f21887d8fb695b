"""The terms in which a system is described. Most fields are pieces of SQL."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from qtop.sources.support.tracebacks import exception_in
from qtop.sources.systems.sql.database import Database, Table, identifier
from qtop.sources.systems.sql.payloads import Call, plain_call

NULL = "NULL"
# A waiting job is pending once it is due. Before that it is failed if it has been tried, or else scheduled.
# A held one waits for something other than a time or a worker.
Stage = Literal["processing", "waiting", "dead", "held", "processed", "cancelled"]


class Rows(Struct, frozen=True, kw_only=True):
    """Jobs at one stage, and how to read each thing about them. `where` should suit an index."""

    table: str  # It calls the jobs "j". In ORDER BY, a bare "id" would mean the text that is selected.
    stage: Stage = "waiting"
    where: str = "true"
    id: str = "j.id"
    queue: str
    task: str
    payload: str = NULL
    error: str = NULL
    trace: str = NULL
    result: str = NULL
    attempts: str = NULL
    max_attempts: str = NULL
    priority: str = "j.priority"
    worker: str = NULL
    lock: str = NULL

    created: str = NULL
    due: str = NULL
    started: str = NULL
    ended: str = NULL
    failed: str = NULL  # When the last attempt of a waiting job failed.

    is_retry: str = "false"
    is_orphan: str = NULL
    timeout_s: str = NULL
    held_as: str = "blocked"  # The system's word for jobs that are held.
    moved_by: str | None = None  # What must move these jobs on, once they are due, before any can start.

    # Shortcuts, for where a time is costly to read for every row.
    is_later: str | None = None  # Whether it is not yet due.
    earliest_due: str | None = None
    latest_end: str | None = None
    changed: str | None = None  # No earlier than when it was created or failed.
    order: str | None = None  # Of a list.

    def at(self, stage: Stage, where: str, **columns: Any) -> "Rows":
        return replace(self, stage=stage, where=where, **columns)

    def later(self, database: Database) -> str:
        return f"coalesce({self.is_later or f'{self.due} > {database.now}'}, false)"


class Pools(Struct, frozen=True, kw_only=True):
    """Workers: a row for each pool of threads that serve the same queues."""

    table: str
    where: str = "true"
    id: str = "id"
    name: str = NULL
    hostname: str = NULL
    pid: str = NULL
    started: str = NULL
    seen: str
    is_stale: str
    queues: str = NULL  # Null if they are unknown.
    has_patterns: bool = False  # If so, `queues` is a list such as "mail,sync*" or "-slow". If not, one name.
    slots: str = NULL
    active: str = NULL  # For where a job does not name its worker.
    processed: str = NULL
    failed: str = NULL


class Change(Struct, frozen=True):
    """An action. Given ids or names as SQL, its statement returns a row for each that it changed."""

    consequence: str
    statement: Callable[[str], str]
    only: str = "dead jobs"  # What it applies to, for when it skips a job that another system would take.


class Layout(Struct, frozen=True, kw_only=True):
    """One installation of a system, as its columns show it."""

    rows: list[Rows]
    id_type: Literal["integer", "uuid", "hex"] = "integer"  # The last is a UUID without its dashes.
    # If so, a job's id is shown after its queue, as "mail:ID", and an action is given (queue, id) pairs.
    has_ids_per_queue: bool = False
    may_delete_successes: bool = False  # At once, if the application is set to.
    newest_time: str | None = None  # Where times may be in the application's zone: the `time` last written.
    call: Callable[[str], Call] = plain_call
    failure: Callable[[str], tuple[str, str | None]] = lambda text: (exception_in(text), text)

    workers: Pools | None = None
    # Where workers have no rows: the `name` of each queue that may have one, or "*".
    served: str | None = None
    queues: str | None = None  # Those that it lists: name, is_paused, paused_at.
    knows_pauses: bool = True
    # Given a time, at least what happened since: queue, created, started, succeeded, failed.
    # By default it is read from the jobs' own times.
    events: Callable[[str], str] | None = None
    actions: dict[str, Change] = {}


class Tables:
    """Those of one installation, by their names without its prefix."""

    def __init__(self, database: Database, schema: str, prefix: str, tables: list[Table]) -> None:
        self.database, self.schema, self.prefix = database, schema, prefix
        self._tables = {table.name: table for table in tables if table.schema == schema}

    def __getitem__(self, name: str) -> str:
        return identifier(self.schema, self.prefix + name)

    def has(self, name: str, *columns: str) -> bool:
        table = self._tables.get(self.prefix + name)
        return table is not None and table.columns.keys() >= set(columns)

    def column(self, name: str, column: str, otherwise: str = NULL) -> str:
        return column if self.has(name, column) else otherwise

    def type_of(self, name: str, column: str) -> str | None:
        return self._tables[self.prefix + name].columns.get(column)

    def has_function(self, name: str) -> bool:
        return self.database.has_function(self.schema, self.prefix + name)

    def may_read(self, name: str) -> bool:
        return self.has(name) and self._tables[self.prefix + name].is_readable


class System(Struct, frozen=True, kw_only=True):
    kind: str
    name: str
    table: str  # It is recognised by this table, with at least these columns.
    columns: tuple[str, ...]
    other_tables: tuple[str, ...] = ()  # All that `describe` asks about.
    describe: Callable[[Tables], Layout]
    databases: tuple[str, ...] = ("postgresql",)
