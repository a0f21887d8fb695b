"""Where jobs are kept. The queue operations are written once, over a small seam to each database."""

from qtop.config import EngineSettings
from qtop.errors import Unsupported
from qtop.stores.database import Database
from qtop.stores.history.acknowledgements import Acknowledgements
from qtop.stores.history.reader import HistoryReader
from qtop.stores.history.recorder import Recorder
from qtop.stores.read.events import Events
from qtop.stores.read.job import OneJob
from qtop.stores.read.jobs import Jobs
from qtop.stores.read.snapshot import Snapshots
from qtop.stores.read.tasks import Tasks
from qtop.stores.versions import NeedsMigration
from qtop.stores.write.admin import Admin
from qtop.stores.write.blocking import Blocking
from qtop.stores.write.declarations import Declarations
from qtop.stores.write.dispatch import Dispatch
from qtop.stores.write.enqueue import Enqueue
from qtop.stores.write.expiry import Expiry
from qtop.stores.write.recount import Recount
from qtop.stores.write.retention import Retention
from qtop.stores.write.workers import Workers
from qtop.targets import Target


class Store:
    """The queue operations, grouped by who calls them. Each is atomic; none decides policy."""

    def __init__(self, database: Database) -> None:
        self.database = database
        # For producers.
        self.enqueue = Enqueue(database)
        # For supervisors.
        self.dispatch = Dispatch(database)
        self.declarations = Declarations(database)
        self.blocking = Blocking(database)
        self.expiry = Expiry(database)
        self.workers = Workers(database)
        self.retention = Retention(database)
        self.recount = Recount(database)
        self.recorder = Recorder(database)
        # For operators.
        self.snapshots = Snapshots(database)
        self.jobs = Jobs(database)
        self.job = OneJob(database)
        self.tasks = Tasks(database)
        self.events = Events(database)
        self.history = HistoryReader(database)
        self.acknowledgements = Acknowledgements(database)
        self.admin = Admin(database)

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
