"""Reads a job's arguments from the text of its payload."""

from typing import Any

from qtop.sources.support import parsing
from qtop.sources.support.active_job import read_call

Call = tuple[list[Any], dict[str, Any]]


def plain_call(payload: str) -> Call:
    value = parsing.document(payload.encode())
    if isinstance(value, dict):
        return [], value
    if value is None:
        return [] if payload in ("", "null") else [payload], {}
    return value if isinstance(value, list) else [value], {}


def active_job_call(payload: str) -> Call:
    # Without its class, a mail's mailer and method stay among the arguments. The task here is the row's.
    call = read_call({"arguments": plain_call(payload)[1].get("arguments")})
    return call.args, call.kwargs
