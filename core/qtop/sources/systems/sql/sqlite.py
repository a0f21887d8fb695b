"""A SQLite file that holds another system's jobs. It is opened read-only, anew for each query."""

import time
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlencode

import apsw

from qtop.errors import BadInput, NotFound, Refused, Unavailable
from qtop.sources.systems.sql.database import USUAL_LIMIT_S, Database, QueryTimedOut, Table
from qtop.sources.systems.sql.zone import Zone

# Without a write-ahead log a reader holds up writers, and Django's and Rails's give up after 5 s.
_LONGEST_HOLD_S = 3
_BUSY_MS = 2000
_STEPS_BETWEEN_CHECKS = 20_000
_COLUMNS = """
    SELECT t.name AS owner, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND ({}) ORDER BY t.name
"""


class Sqlite(Database):
    kind = "sqlite"
    now = "datetime('now', zone(), 'subsec')"

    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self.label = path
        self._zone = Zone()

    def select(self, query: str, limit_s: float = USUAL_LIMIT_S) -> list[Any]:
        try:
            if not self._path.is_file():
                raise NotFound(f"There is no SQLite file at {self._path}. Check the path.")
            with closing(apsw.Connection(str(self._path), apsw.SQLITE_OPEN_READONLY)) as connection:
                connection.set_busy_timeout(_BUSY_MS)
                if connection.pragma("journal_mode") != "wal":
                    limit_s = min(limit_s, _LONGEST_HOLD_S)
                deadline = time.monotonic() + limit_s
                connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
                connection.create_scalar_function(
                    "zone", lambda *_: f"{self._zone.offset_s} seconds", 0, deterministic=True
                )
                connection.row_trace = _named
                return connection.execute(query).fetchall()
        except apsw.InterruptError:
            raise QueryTimedOut(self.label, limit_s) from None
        except apsw.NotADBError:
            raise BadInput(f"{self.label} is not a SQLite file.") from None
        except (PermissionError, apsw.CantOpenError, apsw.ReadOnlyError):
            raise Refused(f"No permission to read {self.label}, or its -wal and -shm files.") from None
        except (apsw.Error, OSError, UnicodeError) as error:
            raise Unavailable(f"Cannot read {self.label}: {error}.") from None

    def tables(self, endings: Collection[str]) -> list[Table]:
        found: dict[str, Table] = {}
        for row in self.select(_COLUMNS.format(" OR ".join(f"t.name GLOB '*{each}'" for each in endings))):
            found.setdefault(row.owner, Table("", row.owner, {})).columns[row.name] = row.type
        return list(found.values())

    def learn_zone(self, newest_time: str) -> bool:
        [row] = self.select(f"SELECT unixepoch(time, 'subsec') AS newest FROM ({newest_time})")
        written_at = []
        for ending in ("", "-wal"):
            with suppress(OSError):
                if (status := Path(f"{self._path.resolve()}{ending}").stat()).st_size:
                    written_at.append(status.st_mtime)
        if written_at:
            self._zone.learn(row.newest, max(written_at))
        return self._zone.is_known

    def address(self, system: str, options: dict[str, str]) -> str:
        return f"{system}+sqlite:{self.label}{'?' if options else ''}{urlencode(options, quote_via=quote)}"

    def ago(self, seconds: float) -> str:
        return f"datetime('now', zone(), '-{seconds} seconds', 'subsec')"

    def epoch(self, time: str) -> str:
        return f"(unixepoch({time}, 'subsec') - ({self._zone.offset_s}))"

    def at(self, epoch_s: float) -> str:
        return super().at(epoch_s + self._zone.offset_s)

    def text(self, value: str) -> str:
        return f"CAST({value} AS blob)"  # SQLite keeps text that is not UTF-8, and apsw would refuse it.


def _named(cursor: apsw.Cursor, row: tuple[Any, ...]) -> SimpleNamespace:
    values = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in row)
    names = (column[0] for column in cursor.get_description())
    return SimpleNamespace(**dict(zip(names, values, strict=True)))
