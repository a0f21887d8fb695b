"""Hides errors that may repeat a secret, where the arguments that would mark it are unknown."""

import re

from qtop.masking import MASK, MaskedCall, is_secret_name, mask_text
from qtop.model import Job
from qtop.sources.systems.celery.messages import Task

_EXCEPTION_TYPE = re.compile(r"[A-Za-z_][\w.]*(?=: |\()")
# A traceback shows a statement's source. Only a newer Python shows more than its first line.
_RAISE = re.compile(r"^    raise [\w.]+\((.*(?:\n    .*)*)", re.MULTILINE)
_STRING = re.compile(r"""'[^'\n]*'|"[^"\n]*\"""")
_VARIABLE = re.compile(r"\b[A-Za-z_]\w*\b(?<!tokens)(?![.(])")  # Tokens in the plural are mostly a count.
_FIELD = re.compile(r"\{([^{}]*)\}")


def mask_without_arguments(job: Job, similar: Task | None) -> None:
    """By those of a similar call, or else by the code that raised its error."""
    error = job.error or ""
    other = similar and similar.as_job("pending")
    if other and (call := MaskedCall(other.args, other.kwargs)).echoes:
        job.error, job.output = (text and call.mask(text) for text in (job.error, job.output))
    has_masked_more = job.error not in (error, mask_text(error))
    if not has_masked_more and (end := _end_of_secret_raise(traceback := job.output or "")):
        job.error = only_type(error)
        job.output = f"{traceback[:end]}\n{job.error}\n"


def only_type(error: str) -> str:
    return f"{kind[0]}: {MASK}" if (kind := _EXCEPTION_TYPE.match(error)) else MASK


def _end_of_secret_raise(traceback: str) -> int | None:
    """Of the first `raise` in it whose message is made from a variable that is named as a secret."""
    for statement in _RAISE.finditer(traceback):
        code = _STRING.sub(lambda string: " ".join(["", *_FIELD.findall(string[0]), ""]), statement[1])
        if any(map(is_secret_name, _VARIABLE.findall(code))):
            return statement.end()
    return None
