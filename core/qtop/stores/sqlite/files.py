"""Guards a store's files against what SQLite cannot notice: lost locks, deletion and overwriting."""

import fcntl
import os
import struct
import sys
import threading
import time
from array import array
from collections import Counter
from pathlib import Path

import apsw
from msgspec import Struct


class ByteRange(Struct, frozen=True):
    """Of one of SQLite's locks: https://sqlite.org/walformat.html#locks"""

    suffix: str
    start: int
    length: int


_DATABASE_IN_USE = ByteRange("", 0x40000002, 510)
_INDEX_IN_USE = ByteRange("-shm", 128, 1)
_WRITE_LOCK = ByteRange("-shm", 120, 1)
_JOURNAL_MODE_OFFSET, _NOT_WAL = 18, b"\1"  # https://sqlite.org/fileformat.html#vnums
_CLOCK_TICK_NS = 20_000_000
_COARSEST_TICK_NS = 2_000_000_000

# Closing any descriptor of a file drops all of this process's ordinary locks on it, SQLite's included.
# So each file is opened once, by device and inode, and stays open for as long as it exists.
_descriptors: dict[tuple[int, int], int] = {}
_users: Counter[int] = Counter()
_mutex = threading.RLock()


class FileGuard:
    """Held beside a connection that writes.

    An application that opens and closes the store with another copy of SQLite, such as the `sqlite3` module,
    drops this process's locks, and the log is then deleted while still in use. So the guard repeats those
    locks as open file description locks, which no other close can drop.
    """

    def __init__(self, connection: apsw.Connection, path: Path) -> None:
        self._file_control = connection.file_control
        self._has_moved = array("i", [0])
        self._folder = bytes(path.parent)
        self._checked_inode = self._checked_change_ns = 0
        self.log = os.open(f"{path}-wal", os.O_RDWR)  # SQLite locks nothing in this file.
        with _mutex:
            self._held = {_descriptor(path, each): each for each in (_DATABASE_IN_USE, _INDEX_IN_USE)}
            self._store = _descriptor(path, _DATABASE_IN_USE)
            for descriptor, byte_range in self._held.items():
                _users[descriptor] += 1
                _set_lock(descriptor, byte_range, fcntl.F_RDLCK)

    def is_intact(self) -> bool:
        """Whether what was just committed is in the files that others open."""
        # No file can leave the folder without changing its time, which takes one call to read and not three.
        try:
            folder = os.stat(self._folder)  # noqa: PTH116
        except OSError:
            return False
        changed_ns = folder.st_mtime_ns
        if changed_ns == self._checked_change_ns and folder.st_ino == self._checked_inode:
            return True
        # File times are coarse, so a further change might be given the same time as a very recent one.
        is_settled = time.time_ns() - changed_ns > (
            _CLOCK_TICK_NS if changed_ns % 10**9 else _COARSEST_TICK_NS
        )
        self._file_control("main", apsw.SQLITE_FCNTL_HAS_MOVED, self._has_moved.buffer_info()[0])
        if self._has_moved[0] or not all(os.fstat(each).st_nlink for each in (self.log, *self._held)):
            return False
        self._checked_inode, self._checked_change_ns = folder.st_ino if is_settled else 0, changed_ns
        return True

    def is_overwritten(self) -> bool:
        return _is_backup(self._store)

    def close(self) -> None:
        """Before the connection closes, or it could not take the lock for its last checkpoint."""
        os.close(self.log)
        with _mutex:
            for descriptor, byte_range in self._held.items():
                _users[descriptor] -= 1
                if not _users[descriptor]:
                    _set_lock(descriptor, byte_range, fcntl.F_UNLCK)


def has_foreign_log(path: Path) -> bool:
    """Whether a backup was put in the store's place, beside the old log. SQLite would mix the two."""
    try:
        with _mutex:
            # In this order: a new store leaves a backup's journal mode before it writes to its log.
            return bool(Path(f"{path}-wal").stat().st_size) and _is_backup(
                _descriptor(path, _DATABASE_IN_USE)
            )
    except FileNotFoundError:
        return False


def _is_backup(descriptor: int) -> bool:
    return os.pread(descriptor, 1, _JOURNAL_MODE_OFFSET) == _NOT_WAL


def write_lock_holder(path: Path) -> int | None:
    """The id of the process; 0 if it is in another container."""
    with _mutex:
        found = _lock_call(_descriptor(path, _WRITE_LOCK), fcntl.F_GETLK, _WRITE_LOCK, fcntl.F_RDLCK)
    return None if found["type"] == fcntl.F_UNLCK else found["pid"]


def _descriptor(store: Path, byte_range: ByteRange) -> int:
    path = Path(f"{store}{byte_range.suffix}")
    status = path.stat()
    if (key := (status.st_dev, status.st_ino)) not in _descriptors:
        for old, descriptor in list(_descriptors.items()):
            if not _users[descriptor] and not os.fstat(descriptor).st_nlink:
                os.close(_descriptors.pop(old))
        _descriptors[key] = os.open(path, os.O_RDONLY)
    return _descriptors[key]


def _set_lock(descriptor: int, byte_range: ByteRange, kind: int) -> None:
    # Where there is no such lock, `is_intact` still finds the deleted log before an id is returned.
    if command := getattr(fcntl, "F_OFD_SETLKW", None):
        _lock_call(descriptor, command, byte_range, kind)


def _lock_call(descriptor: int, command: int, byte_range: ByteRange, kind: int) -> dict[str, int]:
    """With the system's `struct flock`."""
    if sys.platform == "darwin":
        layout, names = "qqihh", ("start", "length", "pid", "type", "whence")
    else:
        layout, names = "hhqqi4x", ("type", "whence", "start", "length", "pid")
    asked = {
        "type": kind,
        "whence": os.SEEK_SET,
        "start": byte_range.start,
        "length": byte_range.length,
        "pid": 0,
    }
    reply = fcntl.fcntl(descriptor, command, struct.pack(layout, *[asked[name] for name in names]))
    return dict(zip(names, struct.unpack(layout, reply), strict=True))


def _forget_after_fork() -> None:
    """A child shares its parent's open file descriptions, and so could release the parent's locks."""
    global _mutex
    _mutex = threading.RLock()
    _users.clear()
    while _descriptors:
        os.close(_descriptors.popitem()[1])


os.register_at_fork(after_in_child=_forget_after_fork)
