"""A wall clock, for other processes, that a test can set."""

import functools
import time
from pathlib import Path

from tests.support import missing, program


@functools.cache
def _library():
    """Not by asking `faketime`, which fails if a killed process with its pid has left a semaphore."""
    prefix = Path(program("faketime")).resolve().parents[1]
    found = [
        *prefix.glob("lib*/faketime/libfaketimeMT.so.1"),
        *prefix.glob("lib/*/faketime/libfaketimeMT.so.1"),
    ]
    return str(found[0]) if found else missing("libfaketime is not installed")


class FakeClock:
    def __init__(self, file, offset="+0"):
        self._file = file
        self._write(offset)
        self.environment = {
            "LD_PRELOAD": _library(),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, moment):
        """It runs on from there."""
        self._write(f"{moment - time.time():+.3f}")

    def _write(self, offset):
        draft = self._file.with_suffix(".draft")
        draft.write_text(offset)
        draft.chmod(0o644)
        draft.replace(self._file)
