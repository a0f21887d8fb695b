"""Makes a job's `logging` records part of its output, wherever the app's own handlers send them."""

import logging
from collections.abc import Callable
from contextlib import suppress

from qtop.engine.shared_memory import PRINTED
from qtop.engine.worker.errors import LOGGER
from qtop.engine.worker.streams import JobStreams, MaskBytes

_FORMATTER = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%H:%M:%S")


def capture_log_records(current: Callable[[], JobStreams], mask: MaskBytes) -> None:
    """It adds no handler, since with one a later `basicConfig` would do nothing."""
    if not logging.root.handlers and logging.lastResort:
        logging.root.setLevel(min(logging.root.level, logging.INFO))
        logging.lastResort.setLevel(logging.INFO)
        logging.lastResort.setFormatter(_FORMATTER)
    call_handlers = logging.Logger.callHandlers

    def call_and_keep(logger: logging.Logger, record: logging.LogRecord) -> None:
        slot = current().slot
        before = slot and slot.numbers[PRINTED]
        call_handlers(logger, record)
        if (
            slot
            and slot.numbers[PRINTED] == before
            and record.levelno >= logging.INFO
            and record.name != LOGGER
        ):
            with suppress(Exception):  # A bad format has been reported by the handlers.
                current().keep(mask(f"{_FORMATTER.format(record)}\n".encode(errors="backslashreplace")))

    logging.Logger.callHandlers = call_and_keep  # type: ignore[assignment, method-assign]
