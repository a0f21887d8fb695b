"""Schema versions, and the rules for going from one to the next.

Each database has a `schema.sql` for new stores, and a numbered file in `migrations/` for each version.
"""

from pathlib import Path

from qtop.errors import BadInput, NotFound, Refused, Unsupported
from qtop.stores.database import Transaction
from qtop.text import duration

SCHEMA_VERSION = 2

# For each older version, in its own columns: the supervised workers that are not yet stale.
_LIVE_WORKERS = {
    1: """SELECT name, hostname, stale_after FROM workers WHERE supervisor IS NOT NULL AND stale_after >=
        CASE WHEN boot = :boot_id THEN :clock - tick ELSE greatest(:clock, :now - seen) END""",
}


class NoStore(NotFound):
    """The database is there, but holds no store."""


class ForeignDatabase(BadInput):
    """A SQLite file that belongs to another program."""


class NeedsMigration(Unsupported):
    """The store is of an older version, and this caller may not change that."""


def require_current(version: int, label: str) -> None:
    if version > SCHEMA_VERSION:
        raise Unsupported(
            f"{label} has schema version {version}, which is newer than this qtop's ({SCHEMA_VERSION}). "
            "Upgrade qtop."
        )
    if version < SCHEMA_VERSION:
        raise NeedsMigration(
            f"{label} has schema version {version}, and this qtop needs {SCHEMA_VERSION}. "
            "Stop the older qtop's workers, then run `qtop migrate`."
        )


def refuse_older_supervisors(tx: Transaction, version: int, label: str) -> None:
    """They could no longer record what their jobs did."""
    for name, hostname, stale_after in tx.rows(_LIVE_WORKERS[version], **tx.clocks):
        raise Refused(
            f"Cannot migrate {label} to schema version {SCHEMA_VERSION}: an older qtop is still running "
            f"worker {name} on {hostname}. Stop it first; if it was killed, wait {duration(stale_after)}."
        )


def migration_script(folder: Path, version: int) -> str:
    """All that a store of this version lacks, from one database's `migrations` folder."""
    files = sorted(folder.glob("*.sql"))
    return "\n".join(file.read_text() for file in files if int(file.name.partition("_")[0]) > version)
