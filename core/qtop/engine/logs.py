"""The supervisor's log: one clean, masked line for each event."""

import atexit
import logging
import os
import queue
import threading
from contextlib import suppress

from qtop.errors import BadInput
from qtop.masking import mask_text
from qtop.text import clean, timestamp

log = logging.getLogger("qtop")
log.addHandler(logging.NullHandler())

_BACKLOG_LINES = 10_000
_LAST_WORDS_S = 1


def log_to(file: str | None) -> None:
    """To standard error, or to a private file that may be rotated at any time."""
    try:
        os.close(open_log(file))
    except OSError as error:
        raise BadInput(f"Cannot open the log file {file}: {error.strerror}.") from None
    log.addHandler(_Unhurried(file))
    log.setLevel(logging.INFO)


def open_log(file: str | None) -> int:
    return os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600) if file else os.dup(2)


class _Unhurried(logging.Handler):
    """Writes on a thread, and drops what it must: a stalled reader or full disk must not stop heartbeats."""

    def __init__(self, file: str | None) -> None:
        super().__init__()
        self._file = file
        self._lines: queue.Queue[str] = queue.Queue(_BACKLOG_LINES)
        self._writer = threading.Thread(target=self._write_lines, daemon=True)
        self._writer.start()
        atexit.register(self._finish)

    def emit(self, record: logging.LogRecord) -> None:
        message = clean(mask_text(record.getMessage()))
        with suppress(queue.Full):
            self._lines.put_nowait(f"{timestamp(record.created)} {record.levelname.lower()} {message}\n")

    def _write_lines(self) -> None:
        for line in iter(self._lines.get, ""):
            with suppress(OSError), os.fdopen(open_log(self._file), "wb", buffering=0) as stream:
                stream.write(line.encode())

    def _finish(self) -> None:
        with suppress(queue.Full):
            self._lines.put("", timeout=_LAST_WORDS_S)
            self._writer.join(_LAST_WORDS_S)
