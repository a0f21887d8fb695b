"""Finds systems in a database's catalogue, in any schema and under any prefix."""

from collections.abc import Sequence

from msgspec import Struct

from qtop.errors import NotFound
from qtop.masking import mask_url
from qtop.sources.support.detection import several_found
from qtop.sources.systems.sql.database import Database
from qtop.sources.systems.sql.descriptions import SYSTEMS
from qtop.sources.systems.sql.layout import System, Tables
from qtop.targets import Target
from qtop.text import cut


class Installation(Struct):
    system: System
    tables: Tables

    @property
    def options(self) -> dict[str, str]:
        return {"schema": self.tables.schema, "prefix": self.tables.prefix}

    def fits(self, options: dict[str, str]) -> bool:
        return options.items() <= self.options.items()


def find(database: Database, systems: Sequence[System]) -> list[Installation]:
    systems = [system for system in systems if database.kind in system.databases]
    tables = database.tables({name for system in systems for name in (system.table, *system.other_tables)})
    return [
        Installation(system, Tables(database, table.schema, table.name.removesuffix(system.table), tables))
        for system in systems
        for table in tables
        if table.name.endswith(system.table) and table.columns.keys() >= set(system.columns)
    ]


def find_one(target: Target, database: Database, system: System, options: dict[str, str]) -> Installation:
    found = find(database, [system])
    if chosen := choose(target, database, found, options):
        return chosen
    if found:
        raise not_found(database, system.name, options, found)
    sought = f"qtop looked for the table {system.table}, with {', '.join(system.columns)}. "
    if others := find(database, SYSTEMS):
        sought += f"It found {_shown(database, others)}"
    raise not_found(database, system.name, options, [], sought if others else f"{sought}Check the database.")


def choose(
    target: Target, database: Database, found: list[Installation], options: dict[str, str]
) -> Installation | None:
    fitting = [each for each in found if each.fits(options)]
    if len(fitting) > 1:
        raise several_found(target, addresses(database, fitting))
    return fitting[0] if fitting else None


def not_found(
    database: Database, name: str, options: dict[str, str], elsewhere: list[Installation], sought: str = ""
) -> NotFound:
    where = "".join(f" with the {key} '{cut(value, 100)}'" for key, value in options.items())
    remedy = f"It is at {_shown(database, elsewhere)}" if elsewhere else sought
    return NotFound(f"Found no {name}{where} in {database.label}. {remedy}")


def _shown(database: Database, found: Sequence[Installation]) -> str:
    return " and ".join(map(mask_url, addresses(database, found[:5])))


def addresses(database: Database, found: Sequence[Installation]) -> list[str]:
    """A target for each, with the options that tell it from the others."""
    has_prefixes = {each.system.kind for each in found if each.tables.prefix}
    return [
        database.address(
            each.system.kind,
            {
                key: value
                for key, value in each.options.items()
                if value or (key == "prefix" and each.system.kind in has_prefixes)
            },
        )
        for each in found
    ]
