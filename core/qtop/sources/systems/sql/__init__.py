"""Queues that are kept in SQL tables. Each system is a page in `descriptions/`; the rest is shared."""

import os

from qtop.config import Settings
from qtop.errors import BadInput
from qtop.sources.support.detection import several_found
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.descriptions import SYSTEMS
from qtop.sources.systems.sql.finding import addresses, find
from qtop.sources.systems.sql.options import split_options
from qtop.sources.systems.sql.source import SqlSource
from qtop.targets import Target


def open_source(target: Target, settings: Settings) -> SqlSource:
    address, options = split_options(target.address.partition("+")[2])
    if address.startswith("sqlite:"):
        address = os.path.expanduser(address.removeprefix("sqlite:"))  # noqa: PTH111 - Path's may raise.
        if not address or address.startswith("//"):
            raise BadInput(f"Give the file's path straight after the colon: {target.scheme}:db.sqlite3")
    system = next(system for system in SYSTEMS if system.kind == target.kind)
    return SqlSource(target, _database(target, address), system, options)


def detect(target: Target) -> SqlSource | None:
    """The system in a database that is named as a qtop store would be."""
    database = _database(target, target.address)
    try:
        found = find(database, SYSTEMS)
    finally:
        database.close()
    if len(found) > 1:
        raise several_found(target, addresses(database, found))
    return SqlSource(target, database, found[0].system, found[0].options) if found else None


def names_looked_for(target: Target) -> list[str]:
    return [system.name for system in SYSTEMS if target.kind != "sqlite" or "sqlite" in system.databases]


def _database(target: Target, address: str) -> Database:
    if target.scheme.endswith("sqlite"):
        from qtop.sources.systems.sql.sqlite import Sqlite

        return Sqlite(address)
    from qtop.sources.systems.sql.postgres import Postgres

    return Postgres(target, address)
