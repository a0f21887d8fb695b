"""Makes a verified copy of a store that is in use."""

import os
from pathlib import Path

import apsw

from qtop.errors import Unavailable


def copy_store(source: apsw.Connection, destination: Path) -> int:
    draft = destination.with_name(f".{destination.name}.{os.getpid()}")
    draft.touch(0o600, exist_ok=False)
    try:
        source.execute("VACUUM INTO ?", (str(draft),))
        copy = apsw.Connection(str(draft), apsw.SQLITE_OPEN_READONLY)
        verdict, jobs = copy.execute("PRAGMA integrity_check(1); SELECT count(*) FROM jobs").get
        copy.close()
        if verdict != "ok":
            raise Unavailable(f"The copy failed its integrity check, and was not kept: {verdict}")
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)
    return int(jobs)
