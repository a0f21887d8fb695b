"""Hides secrets in job data, and searches only what is left."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from qtop.model import Job
from qtop.text import cut

MASK = "***"
LISTED_TEXT = 1000
_LISTED_ITEMS = 100

_SECRET_WORD = (
    r"(?:pass(?:words?|wd|phrase)|(?:(?<![a-z])|(?<=db))(?:pass|pwd|auth)|secrets?|token|credentials?|cookie"
    r"|authorization|(?:api|access|private|secret|signing|encryption|license|ssh|stripe|master|client|auth|app)"
    r"[_-]?keys?)"
)
_SECRET_NAME = rf"(?i){_SECRET_WORD}(?:[_-]?(?:old|new|value|hash|confirm|confirmation|\d+))?$"
_QUOTED = r"""\\?"[^"\n]*"|'[^'\n]*'"""
_NOT_YET_MASKED = r"(?!(?:(?:bearer|basic|token) )?\*\*\*(?!\w))"
_SECRETS_IN_TEXT = (
    r"(://[^\s/:@]*:)(?!\d+[/?#\s\"'])[^\s\"]{1,200}?(?=@[^\s@/]*(?:[/\s\"]|$))",
    r"(?i)(\bhttps?://)[\w-]{20,}(?=@)",
    r"(?i)(\b(?:bearer|authorization\W{1,4}(?:basic|token)) +)[\w.~+/=-]{6,}",
    rf"(?i)({_SECRET_WORD}\\?[\"']? ?[=:] ?){_NOT_YET_MASKED}(?:{_QUOTED}|[^\s&]+)",
    rf"(?i)((?<!\S)--?[\w-]{{0,40}}?{_SECRET_WORD} +){_NOT_YET_MASKED}(?:{_QUOTED}|\S+)",
    rf"(?i)([\"']--?[\w-]{{0,40}}?{_SECRET_WORD}[\"'], ?)(?:{_QUOTED})",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:(?!-----END)[\s\S])*",
)
_MAY_HOLD_SECRET = re.compile("://|pass|pwd|auth|secret|token|credential|cookie|key|bearer")
_SHORTEST_ECHO = 4
_DEEPEST_SHOWN = 40


def mask_text(text: str, found: list[Any] | None = None) -> str:
    """What it hides is added to `found`."""

    def hide(secret: re.Match[str]) -> str:
        if found is not None:
            found.append(secret[0].removeprefix(secret[1]).strip("\"'"))
        return secret[1] + MASK

    if _MAY_HOLD_SECRET.search(text.lower()):
        for pattern in _SECRETS_IN_TEXT:
            text = re.sub(pattern, hide, text)
    return text


def mask_url(text: str) -> str:
    # Greedy, because people paste passwords that hold an unescaped "/" or "@".
    return mask_text(re.sub(r"^([\w+.-]+:/*[^/:@]*:)(?!\d+/).*@", rf"\1{MASK}@", text))


class MaskedCall:
    """A job's arguments without their secrets."""

    def __init__(self, args: list[Any], kwargs: dict[str, Any], params: Sequence[str] = ()) -> None:
        self._args, self._kwargs, self._params = args, kwargs, params

    @property
    def args(self) -> list[Any]:
        return _mask_items(self._args, [], self._params, 0)

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(_mask_value(self._kwargs, [], "", 0))

    def mask(self, text: str) -> str:
        """Its error or output, which may repeat a secret argument with nothing to mark it."""
        found: list[Any] = []
        _mask_items(self._args, found, self._params, 0)
        _mask_value(self._kwargs, found, "", 0)
        return mask_text(_without(found, text))

    def head(self, text: str, limit: int) -> str:
        """The start of a text. If it must be cut, it is masked first."""
        return text if len(text) <= limit else self.mask(text[: 2 * limit])[: limit - 1] + "…"

    def tail(self, text: str, limit: int) -> str:
        """The end of a text. If it must be cut, it is masked first."""
        return text if len(text) <= limit else "…" + self.mask(text[-2 * limit :])[1 - limit :]


class ProcessSecrets:
    """The secrets in a worker's command and environment, which no reader of the store could know."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._found: list[Any] = []
        _mask_items(list(command), self._found, (), 0)
        _mask_value({name: value for name, value in environment.items() if name != "PWD"}, self._found, "", 0)

    def mask(self, text: str) -> str:
        return _without(self._found, text)


def _without(found: list[Any], text: str) -> str:
    for secret in sorted(set(_strings(list(found))), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def mask_job(job: Job) -> Job:
    call = MaskedCall(job.args, job.kwargs, job.params)
    error, output = job.error and call.mask(job.error), job.output and call.mask(job.output)
    return replace(job, args=call.args, kwargs=call.kwargs, error=error, output=output)


def search_finds(search: str, job: Job) -> bool:
    """Whether each word is the job's id, or is in what shows of its task, arguments or error."""
    shown = mask_job(job)
    data = msgspec.json.encode((shown.args, shown.kwargs)).decode()
    text = f"{shown.task} {data} {shown.error or ''}".lower()
    return all(
        word in text or as_in_json(word) in text or _names(word, job.id) for word in search.lower().split()
    )


def as_in_json(word: str) -> str:
    return word.replace("\\", "\\\\").replace('"', '\\"')


def _names(word: str, job_id: int | str) -> bool:
    return word in job_id.lower() if isinstance(job_id, str) else word.rpartition(":")[2] == str(job_id)


@functools.lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name))


def _mask_value(value: Any, found: list[Any], name: str, depth: int) -> Any:
    if depth > _DEEPEST_SHOWN:
        return "…"
    if name and value is not None and not isinstance(value, bool) and is_secret_name(name[-60:]):
        found.append(value)
        return MASK
    if isinstance(value, dict):
        return {key: _mask_value(item, found, str(key), depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return _mask_items(value, found, [], depth + 1)
    if not isinstance(value, str):
        return value
    key, _, rest = value.partition("=")
    if rest and re.fullmatch(r"-[\w-]{1,60}|[A-Z_]{1,60}", key) and is_secret_name(key):
        found.append(rest)  # An option or a variable: all the rest of the argument is its value.
        return f"{key}={MASK}"
    return mask_text(value, found)


def _mask_items(items: list[Any], found: list[Any], names: Sequence[str], depth: int) -> list[Any]:
    masked, flag = [], ""
    for position, item in enumerate(items):
        name = flag or (names[position] if position < len(names) else "")
        masked.append(_mask_value(item, found, name, depth))
        flag = item if isinstance(item, str) and item.startswith("-") and "=" not in item else ""
    return masked


def _strings(value: Any) -> Iterator[str]:
    unread = [value]
    while unread:
        value = unread.pop()
        if isinstance(value, list | dict):
            unread += value.values() if isinstance(value, dict) else value
        elif len(text := str(value)) >= _SHORTEST_ECHO:
            yield from (text, repr(text)[1:-1], as_in_json(text))


def mask_listed_job(job: Job) -> Job:
    """As a list shows it: masked, shortened and without its output."""
    job = mask_job(job)
    error = job.error and cut(job.error, LISTED_TEXT)
    return replace(job, args=_abridged(job.args), kwargs=_abridged(job.kwargs), error=error, output=None)


def _abridged(value: Any) -> Any:
    if isinstance(value, str):
        return cut(value, LISTED_TEXT)
    if isinstance(value, list):
        return [_abridged(item) for item in value[:_LISTED_ITEMS]] + ["…"] * (len(value) > _LISTED_ITEMS)
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in value.items()}
    return value
