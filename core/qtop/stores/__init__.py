"""Where jobs are kept. The queue operations are written once, over a small seam to each database."""

from qtop.config import EngineSettings
from qtop.errors import Unsupported
from qtop.stores.catalog import Catalog
from qtop.stores.controls import Controls
from qtop.stores.database import Database
from qtop.stores.dispatch import Dispatch
from qtop.stores.intake import Intake
from qtop.stores.roster import Roster
from qtop.stores.survey import Survey
from qtop.stores.upkeep import Upkeep
from qtop.targets import Target


class Store:
    """The queue operations, grouped by who calls them. Each is atomic; none decides policy."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.intake = Intake(database)  # Producers.
        self.dispatch = Dispatch(database)  # Supervisors.
        self.roster = Roster(database)
        self.upkeep = Upkeep(database)
        self.survey = Survey(database)  # Operators.
        self.catalog = Catalog(database)
        self.controls = Controls(database)

    def close(self) -> None:
        self.database.close()


def open_store(
    target: Target, settings: EngineSettings, *, create: bool = False, patience_s: float = 30
) -> Store:
    """With `create`, a missing store is made now. A write waits `patience_s` for another's lock."""
    database: Database
    if target.kind == "sqlite":
        from qtop.stores.sqlite.database import SqliteDatabase

        database = SqliteDatabase(target, settings.sync, patience_s)
    elif target.kind == "postgres":
        from qtop.stores.postgres.database import PostgresDatabase

        database = PostgresDatabase(target, settings.sync, patience_s)
    else:
        raise Unsupported(
            f"{target.label} is not a store. The engine needs a SQLite file or postgresql:// URL."
        )
    if create:
        database.create()
    return Store(database)
