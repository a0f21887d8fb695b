"""A wall clock, for other processes, that a test can set."""

import functools
import subprocess
import time

from tests.support import program


@functools.cache
def _library():
    show = [program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    return subprocess.run(show, capture_output=True, text=True, check=True).stdout.strip()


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
