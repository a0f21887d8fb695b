"""The supervisor's log: one clean, masked line for each event."""

import logging
import logging.handlers
from pathlib import Path

from qtop.errors import BadInput
from qtop.masking import mask_text
from qtop.text import clean, timestamp

log = logging.getLogger("qtop")
log.addHandler(logging.NullHandler())


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return (
            f"{timestamp(record.created)} {record.levelname.lower()} {clean(mask_text(record.getMessage()))}"
        )


def log_to(file: str | None) -> None:
    """To standard error, or to a private file that is opened anew when it is rotated."""
    try:
        if file:
            Path(file).touch(0o600)
        handler = (
            logging.handlers.WatchedFileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
        )
    except OSError as error:
        raise BadInput(f"Cannot open the log file {file}: {error.strerror}.") from None
    handler.setFormatter(_Formatter())
    logging.raiseExceptions = False  # A full disk or a closed terminal must not stop the work.
    log.addHandler(handler)
    log.setLevel(logging.INFO)
