"""Says in plain words what went wrong with a SQLite store."""

import apsw

from qtop.errors import BadInput, QtopError, Refused, Unavailable


def explain(error: apsw.Error | OSError, label: str) -> QtopError:
    if isinstance(error, apsw.BusyError):
        return Unavailable(f"{label} is locked by another process. `qtop check` names it.")
    if isinstance(error, apsw.FullError | apsw.IOError):
        return Unavailable(f"Cannot write {label}: the disk is full or failing ({error}). Free some space.")
    if isinstance(error, apsw.NotADBError):
        return BadInput(f"{label} is not a qtop store: it is not a SQLite file.")
    if isinstance(error, apsw.CorruptError):
        return Unavailable(f"{label} is damaged ({error}). Restore a backup.")
    if isinstance(error, PermissionError | apsw.CantOpenError | apsw.ReadOnlyError):
        deed = "write" if isinstance(error, apsw.ReadOnlyError) else "open"
        return Refused(
            f"No permission to {deed} {label}, or its -wal and -shm files. "
            "Its owner can share them with your group, or give you a token for `qtop serve`."
        )
    return Unavailable(f"Cannot use {label}: {error.strerror if isinstance(error, OSError) else error}.")
