"""What differs between PostgreSQL and SQLite: running a query, reading the catalogue, spelling a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from qtop.errors import BadInput, Refused, Unavailable

USUAL_LIMIT_S = 15


class QueryTimedOut(Unavailable):
    def __init__(self, label: str, limit_s: float) -> None:
        super().__init__(f"A query on {label} took more than {limit_s:g}s, and was stopped.")


class Duplicate(BadInput):
    def __init__(self) -> None:
        super().__init__("Another job with the same unique key is waiting or running.")


class NotGranted(Refused):
    def __init__(self, message: str, role: str) -> None:
        super().__init__(message)
        self.role = role


class Table(Struct, frozen=True):
    schema: str  # Empty in SQLite.
    name: str
    columns: dict[str, str]  # Each one's type.
    is_readable: bool = True


class Database(ABC):
    """Safe across threads. Methods that return text give a piece of SQL."""

    kind: str  # As it follows the "+" in a target.
    label: str
    now: str

    @abstractmethod
    def select(self, query: str, limit_s: float = USUAL_LIMIT_S) -> list[Any]:
        """The rows, with each column as an attribute, from a read-only transaction."""

    def change(self, statement: str) -> int:
        """How many rows it returned."""
        raise BadInput(f"qtop only reads {self.label}.")

    @abstractmethod
    def tables(self, endings: Collection[str]) -> list[Table]:
        """The tables and views whose names end in one of these."""

    def has_function(self, schema: str, name: str) -> bool:
        return False

    def learn_zone(self, newest_time: str) -> bool:
        """Given a query for the `time` last written. False if times are in a zone that it cannot tell."""
        return True

    @abstractmethod
    def address(self, system: str, options: dict[str, str]) -> str:
        """The target, as it is safe to show, that names this system here."""

    @abstractmethod
    def ago(self, seconds: float) -> str: ...

    @abstractmethod
    def epoch(self, time: str) -> str:
        """Seconds since 1970. A time without a zone is in UTC."""

    def text(self, value: str) -> str:
        return f"CAST({value} AS text)"

    def among(self, query: str) -> str:
        """What follows a value to say that it is one of this query's few."""
        return f"IN ({query})"

    def without_ids(self, text: str) -> str:
        """The text with fewer of the parts that vary between errors of one cause."""
        return text

    def literal(self, text: str) -> str:
        if "\0" in text or text != text.encode(errors="replace").decode():
            raise BadInput("That value is not valid text.")
        return self._quoted(text)

    def _quoted(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def at(self, epoch_s: float) -> str:
        return f"'{datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%d %H:%M:%S.%f}'"

    def clock(self) -> float:
        return float(self.select(f"SELECT {self.epoch(self.now)} AS now")[0].now)

    def close(self) -> None:  # noqa: B027 - SQLite holds nothing between queries.
        pass


def identifier(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names if name)


def selected(columns: dict[str, str]) -> str:
    return ", ".join(f"{value} AS {name}" for name, value in columns.items())
