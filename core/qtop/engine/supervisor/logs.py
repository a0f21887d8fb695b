"""The supervisor's log: one clean, masked line for each event."""

import atexit
import logging
import os
import queue
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener

from qtop.errors import BadInput
from qtop.masking import mask_text
from qtop.text import clean, timestamp

log = logging.getLogger("qtop")
log.addHandler(logging.NullHandler())
_BACKLOG_LINES = 10_000
_EXIT_WAIT_S = 1


def log_to(file: str | None) -> None:
    """To standard error, or to a private file that may be rotated at any time.

    A thread writes it, and lines are dropped if need be: a stalled reader must not stop the heartbeats.
    """
    try:
        os.close(open_log(file))
    except OSError as error:
        raise BadInput(f"Cannot open the log file {file}: {error.strerror}.") from None
    records: queue.Queue[logging.LogRecord] = queue.Queue(_BACKLOG_LINES)
    listener = QueueListener(records, _LineWriter(file))
    listener.start()
    atexit.register(_wait_for, records)
    logging.raiseExceptions = False  # Or a full queue would be reported on the stalled stream.
    log.addHandler(QueueHandler(records))
    log.setLevel(logging.INFO)


def open_log(file: str | None) -> int:
    return os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600) if file else os.dup(2)


class _LineWriter(logging.Handler):
    def __init__(self, file: str | None) -> None:
        super().__init__()
        self._file = file

    def handle(self, record: logging.LogRecord) -> bool:
        """Without the handler's lock, which `logging` would wait for at exit."""
        message = clean(mask_text(record.getMessage()))
        line = f"{timestamp(record.created)} {record.levelname.lower()} {message}\n"
        with suppress(OSError), os.fdopen(open_log(self._file), "wb", buffering=0) as stream:
            stream.write(line.encode())
        return True


def _wait_for(records: queue.Queue[logging.LogRecord]) -> None:
    with records.all_tasks_done:
        records.all_tasks_done.wait_for(lambda: not records.unfinished_tasks, _EXIT_WAIT_S)
