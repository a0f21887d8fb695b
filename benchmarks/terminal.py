"""A program on a pseudo-terminal, with the time at which its output arrives."""

import fcntl
import os
import re
import struct
import termios
import threading
import time
from contextlib import suppress

from benchmarks.sandbox import kill

COLUMNS, LINES = 160, 48

_PATIENCE_S = 60
_QUIET_S = 0.06
_KEPT_BYTES = 1 << 20
_STYLE = re.compile(rb"\x1b\[[0-9;]*m")
_LONGEST_STYLE = 64  # One may be cut in two by a read.
_ENVIRONMENT = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LC_ALL": "C.UTF-8", "NO_COLOR": ""}


class Terminal:
    def __init__(self, sandbox, *command, env=None):
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
        self.bytes_received = 0
        self._recent = bytearray()  # Since the last key, without colours and styles.
        self._arrival = threading.Condition()
        self._asked_at = self._arrived_at = time.perf_counter()
        self.process = sandbox.start(
            *command,
            env=_ENVIRONMENT | {"COLUMNS": str(COLUMNS), "LINES": str(LINES)} | (env or {}),
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        os.close(theirs)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        kill(self.process)
        self._reader.join()
        os.close(self._ours)

    def seconds_until(self, text):
        """From the last key, or from the start, until `text` has been written."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: text.encode() in self._recent, _PATIENCE_S):
                raise TimeoutError(f"{text!r} never appeared. The output ends: {bytes(self._recent[-2000:])}")
            return self._arrived_at - self._asked_at

    def press(self, keys):
        with self._arrival:
            self._recent.clear()
            self._asked_at = time.perf_counter()
            os.write(self._ours, keys.encode())

    def seconds_to_paint(self, keys, showing="\x1b"):
        """From the keys to the last byte of the painting that they cause."""
        self.press(keys)
        self.seconds_until(showing)
        return self.wait_for_quiet() - self._asked_at

    def wait_for_quiet(self):
        """Returns when the last byte came."""
        with self._arrival:
            while self._arrival.wait(_QUIET_S):
                pass
            return self._arrived_at

    def _read(self):
        with suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(self._ours, 1 << 16):
                with self._arrival:
                    self._arrived_at = time.perf_counter()
                    self.bytes_received += len(chunk)
                    tail = slice(max(0, len(self._recent) - _LONGEST_STYLE), None)
                    self._recent[tail] = _STYLE.sub(b"", self._recent[tail] + chunk)
                    del self._recent[:-_KEPT_BYTES]
                    self._arrival.notify_all()
