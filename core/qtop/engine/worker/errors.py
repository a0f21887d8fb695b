"""The ways in which a job fails, and how each is described and logged."""

import traceback
from contextlib import suppress
from types import TracebackType

from msgspec import Struct

LOGGER = "qtop.worker"
_ENGINE_MODULES = ("qtop.engine.", "asyncio.base_events", "contextlib")


class Interrupted(BaseException):
    """Raised in a job that is being stopped: its clean-up runs, and its traceback shows where it was."""


class CommandFailed(Exception):
    """Its message is the whole error. The command's output is the evidence, so it has no traceback."""


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None)


class Description(Struct):
    error: str
    traceback: str = ""


def describe(error: BaseException) -> Description:
    """An exception is a job's own code, so even reading it may raise."""
    if isinstance(error, CommandFailed):
        return Description(str(error))
    with suppress(BaseException):
        summary = _summary(error)
        return Description(
            summary, "".join(traceback.format_exception(type(error), error, _own_frames(error)))
        )
    summary, frames = f"{type(error).__name__} (which could not be formatted)", ""
    with suppress(BaseException):
        frames = "".join(traceback.format_tb(_own_frames(error)))
    return Description(summary, f"Traceback (most recent call last):\n{frames}{summary}\n")


def _summary(error: BaseException) -> str:
    """With what tells its cause apart, where its own message does not."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, BaseExceptionGroup):
        return f"{_summary(error.exceptions[0])} (in {type(error).__name__})"
    if (
        isinstance(error, AssertionError)
        and not error.args
        and (frames := traceback.extract_tb(error.__traceback__))
    ):
        return f"{summary}: {frames[-1].line}"
    if error.__cause__ is not None and (name := type(error.__cause__).__name__) not in summary:
        first_line, line_break, rest = summary.partition("\n")
        return f"{first_line} (from {name}){line_break}{rest}"
    return summary


def log_failure(message: str, error: BaseException, masked_traceback: str) -> None:
    """Through `logging`, where the application's handlers and error reporters see it."""
    import logging

    logger = logging.getLogger(LOGGER)
    with suppress(BaseException):
        if logger.isEnabledFor(logging.ERROR):
            raised = type(error), error, _own_frames(error)
            record = logger.makeRecord(logger.name, logging.ERROR, __file__, 0, message, (), raised)
            record.exc_text = masked_traceback.rstrip()  # Formatters use this in place of their own.
            logger.handle(record)


def _own_frames(error: BaseException) -> TracebackType | None:
    """Without the engine's, which come first."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_ENGINE_MODULES):
        frames = frames.tb_next
    return frames
