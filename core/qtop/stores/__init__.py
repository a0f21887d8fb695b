"""Where jobs are kept. The queue operations are written once, over a small seam to each database."""

from importlib import import_module
from typing import TYPE_CHECKING

from qtop.config import EngineSettings
from qtop.errors import Unsupported
from qtop.stores.database import Database
from qtop.stores.versions import NeedsMigration
from qtop.targets import Target

if TYPE_CHECKING:
    from qtop.stores.history.acknowledgements import Acknowledgements
    from qtop.stores.history.reader import HistoryReader
    from qtop.stores.history.recorder import Recorder
    from qtop.stores.read.events import Events
    from qtop.stores.read.job import OneJob
    from qtop.stores.read.jobs import Jobs
    from qtop.stores.read.snapshot import Snapshots
    from qtop.stores.read.tasks import Tasks
    from qtop.stores.write.admin import Admin
    from qtop.stores.write.blocking import Blocking
    from qtop.stores.write.declarations import Declarations
    from qtop.stores.write.dispatch import Dispatch
    from qtop.stores.write.enqueue import Enqueue
    from qtop.stores.write.expiry import Expiry
    from qtop.stores.write.recount import Recount
    from qtop.stores.write.retention import Retention
    from qtop.stores.write.workers import Workers

_MODULES = {
    "Acknowledgements": "history.acknowledgements",
    "HistoryReader": "history.reader",
    "Recorder": "history.recorder",
    "Events": "read.events",
    "OneJob": "read.job",
    "Jobs": "read.jobs",
    "Snapshots": "read.snapshot",
    "Tasks": "read.tasks",
    "Admin": "write.admin",
    "Blocking": "write.blocking",
    "Declarations": "write.declarations",
    "Dispatch": "write.dispatch",
    "Enqueue": "write.enqueue",
    "Expiry": "write.expiry",
    "Recount": "write.recount",
    "Retention": "write.retention",
    "Workers": "write.workers",
}


class Store:
    """The queue operations, grouped by who calls them. Each is atomic; none decides policy."""

    # For producers.
    enqueue: "Enqueue"
    # For supervisors.
    dispatch: "Dispatch"
    declarations: "Declarations"
    blocking: "Blocking"
    expiry: "Expiry"
    workers: "Workers"
    retention: "Retention"
    recount: "Recount"
    recorder: "Recorder"
    # For operators.
    snapshots: "Snapshots"
    jobs: "Jobs"
    job: "OneJob"
    tasks: "Tasks"
    events: "Events"
    history: "HistoryReader"
    acknowledgements: "Acknowledgements"
    admin: "Admin"

    def __init__(self, database: Database) -> None:
        self.database = database

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            """Each group is imported at first use, since most processes need few of them."""
            if (kind := Store.__annotations__.get(name)) is None:
                raise AttributeError(name)
            group = getattr(import_module(f"qtop.stores.{_MODULES[kind]}"), kind)
            return vars(self).setdefault(name, group(self.database))

    def migrate_if_old(self) -> None:
        """Unlike `Database.create`, it makes no new store."""
        try:
            self.dispatch.now()
        except NeedsMigration:
            self.database.migrate()

    def close(self) -> None:
        self.database.close()


def open_store(
    target: Target, settings: EngineSettings, *, create: bool = False, lock_timeout_s: float = 30
) -> Store:
    """With `create`, a missing store is made now and an old one is migrated."""
    database: Database
    if target.kind == "sqlite":
        from qtop.stores.sqlite.database import SqliteDatabase

        database = SqliteDatabase(target, settings.sync, lock_timeout_s)
    elif target.kind == "postgres":
        from qtop.stores.postgres.database import PostgresDatabase

        database = PostgresDatabase(target, settings.sync, lock_timeout_s)
    else:
        raise Unsupported(
            f"{target.label} is not a store. The engine needs a SQLite file or postgresql:// URL."
        )
    if create:
        database.create()
    return Store(database)
