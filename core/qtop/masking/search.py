"""Searches what shows of a job, so that a search cannot confirm a guess at a secret."""

from collections.abc import Sequence
from typing import Any

import msgspec

from qtop.masking.arguments import DEEPEST_SHOWN, masked_value, secret_keys, without_secret_items
from qtop.masking.jobs import MARGIN_BEFORE, MaskedCall
from qtop.masking.spans import MASK, Span, lowered
from qtop.masking.text import mask_part
from qtop.model import Job

_MASKED_WHOLE = 4000


def search_finds(search: str, job: Job) -> bool:
    """Whether each word is the job's id, or is in what shows of its task, arguments or error."""
    call = MaskedCall(job.args, job.kwargs, job.params)
    return all(
        word in job.task.lower()
        or _is_id(word, job.id)
        or _is_in_text(word, job.error or "", call)
        or _is_in_value(word, job.kwargs, call)
        or _is_in_value(word, job.args, call, names=job.params)
        for word in search.lower().split()
    )


def as_in_json(word: str) -> str:
    return word.replace("\\", "\\\\").replace('"', '\\"')


def _is_id(word: str, job_id: int | str) -> bool:
    return word in job_id.lower() if isinstance(job_id, str) else word.rpartition(":")[2] == str(job_id)


def _is_in_text(word: str, text: str, call: MaskedCall) -> bool:
    """Masks only the stretches in which the word occurs."""
    lower, end = lowered(text), 0
    while (found := lower.find(word, end)) >= 0:
        # The stretches are fixed, so where one starts tells nothing of what matched.
        start = found - found % MARGIN_BEFORE
        end = start + MARGIN_BEFORE
        if word in lowered(mask_part(text, Span(start, end + len(word)), MARGIN_BEFORE, call.echoes)):
            return True
    return False


def _is_in_value(word: str, value: Any, call: MaskedCall, depth: int = 0, names: Sequence[str] = ()) -> bool:
    """Halves a large value until the part that holds the word is small enough to mask."""
    spelled = _as_json(value)
    if not _holds(spelled, word) or depth > DEEPEST_SHOWN:
        return False
    if call.is_short_and_plain:
        return True
    if len(spelled) <= _MASKED_WHOLE:
        return _holds(_as_json(masked_value(value, call.mask, depth, names)), word)
    parts: Sequence[Any]
    if isinstance(value, dict):
        items = list((value | dict.fromkeys(secret_keys(value), MASK)).items())
        parts = [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])] if items[1:] else items[0]
    elif isinstance(value, list):
        items = without_secret_items(value, names)
        parts = [items[: len(items) // 2], items[len(items) // 2 :]] if items[1:] else items
    else:
        return _is_in_text(word, str(value), call)
    return any(_is_in_value(word, part, call, depth + (len(items) == 1)) for part in parts)


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode().lower()


def _holds(spelled: str, word: str) -> bool:
    return word in spelled or as_in_json(word) in spelled
