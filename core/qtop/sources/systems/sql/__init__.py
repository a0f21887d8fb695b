"""Queues that are kept in SQL tables. Each system is a page in `descriptions/`; the rest is shared."""

import os

from qtop.config import Settings
from qtop.errors import BadInput
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.descriptions import SYSTEMS
from qtop.sources.systems.sql.finding import addresses, choose, find, not_found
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
    """The system in a database that is named as a qtop store would be. With options, there must be one."""
    address, options = split_options(target.address) if target.kind == "postgres" else (target.address, {})
    database = _database(target, address)
    try:
        found = find(database, SYSTEMS)
    finally:
        database.close()
    chosen = choose(target, database, found, options)
    if options == {"schema": "public"}:  # Prisma ends its URLs so, wherever the queue's tables are.
        chosen = chosen or choose(target, database, found, {})
    if options and not chosen:
        sought = f"qtop looked for the tables of {names_looked_for(target)}."
        raise not_found(database, "queue system", options, found, sought)
    if not chosen:
        return None
    source = SqlSource(target, database, chosen.system, chosen.options)
    [source.detected_address] = addresses(database, [chosen])
    return source


def names_looked_for(target: Target) -> str:
    *others, last = (each.name for each in SYSTEMS if target.kind != "sqlite" or "sqlite" in each.databases)
    return f"{', '.join(others)} or {last}"


def _database(target: Target, address: str) -> Database:
    if target.scheme.endswith("sqlite"):
        from qtop.sources.systems.sql.sqlite import Sqlite

        return Sqlite(address)
    from qtop.sources.systems.sql.postgres import Postgres

    return Postgres(target, address)
