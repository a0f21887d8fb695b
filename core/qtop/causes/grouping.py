"""Tells which failures have the same cause: those whose errors have the same words and codes."""

import re
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice, takewhile
from typing import Any
from urllib.parse import unquote

from qtop.masking import mask_text
from qtop.masking.words import word_set

_READ_CHARACTERS = 2000
_COMPARED_WORDS = 60
_MOST_VALUES = 1000
_LONGEST_ADDRESS = 300
_LONG_VALUE = 24  # An error may repeat only the start of a value this long.

_EXCEPTION_NAME = r"[a-z_][\w.]{0,200}(?=: |$)"
# Numbers that say what went wrong, rather than to whom.
_CODE = r"""(?x)
    (?: \b(?: errno | winerror | sqlstate | signal | rc | status | http(?:/[\d.]{1,3})?
            | exit(?:ed)?(?:\ with)? | (?:status|error|err|exit|return|response|result|with|pg)[ _-]?code
          ) [\s:='"(\[]{1,4}
      | (?<![a-z]\ )\bcode [\s:='"]{1,4}
      | \berror\ \(? | \bcurl:\ \( | \b(?:ora|pls|tns)- | \bsigusr
    ) (-?\d[\dp]{0,4}) (?!\w|[.:/-]\d)
"""
_HTTP_STATUS = r"""(?x)
    (?: ^ | [:(\[>=]\ ? | \b(?:returned|got|received|responded|replied|answered|with|failed|response)\ )
    (4[0-2]\d|431|45[0-4]|50[0-8]|511|52\d|53[05]|55[0-4])
    (?= $ | [,;)\]] | [.:](?!\d) | \ (?:[-(]|(?:for|from|on|at|when|while|after|instead)\b) )
"""
_VARYING = r"""(?x)
    (?<![\w.+-])[\w.+-]++@[\w.-]+
  | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
  | /tmp[._]?\w{6,}
  | \b(?:(?:mon|tue|wed|thu|fri|sat|sun),?\ (?:\d\d?\ )?)?
    (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\ \ ?(?=\d)
  | (?<=\d\ )[ap]m\b
  | \b[^\W\d]*+\d\w*
"""
# An argument may equal one of these by chance: "no" and "is" are also country codes.
_SENTENCE_WORDS = word_set(
    "a an as at be by for in is it no not of on or the to error failed file host name user"
)


def cause_of(task: str, error: str, arguments: Any = ()) -> int:
    """A number of ten digits, equal for errors of one task that differ only in ids, numbers and the values
    in `arguments`, which is any JSON value."""
    # Masked, because anyone may read the number and could test guesses at a secret against it.
    shape = _shape(mask_text(error[:_READ_CHARACTERS]).strip().lower(), arguments)
    digest = blake2b(f"{task}\n{shape}".encode(errors="replace"), digest_size=8).digest()
    return 10**9 + int.from_bytes(digest) % (9 * 10**9)


def _shape(error: str, arguments: Any) -> str:
    exception = named[0] if (named := re.match(_EXCEPTION_NAME, error)) else ""
    if not re.search(r"error|exception|^http\d", exception):
        exception = ""
    message = error.removeprefix(exception)
    values = {str(value)[:_READ_CHARACTERS].lower() for value in _values(arguments)}
    # A sentence that is the whole message is the cause, even if the job was given it.
    if " " in (said := re.sub(r"^(?:exit status \d+)?: ", "", message)):
        values.discard(said)
    codes = re.findall(_CODE, _first_line(message))
    message = _first_line(_without(values, unquote(message).lower()))
    if exception == "keyerror":
        codes += re.findall(r"'([a-z_]+\d)'", message)  # A field such as "address2", rather than an id.
    else:
        codes += [status for status in re.findall(_HTTP_STATUS, message) if status not in values]
    words = re.findall(r"\w+", re.sub(_VARYING, " ", message))
    return " ".join([exception, *sorted(set(codes)), *words[:_COMPARED_WORDS]])


def _first_line(message: str) -> str:
    """With the next, if it only introduces that."""
    first, _, rest = message.partition("\n")
    second = rest.lstrip().partition("\n")[0]
    return f"{first} {second}" if first.rstrip().endswith(":") else first


def _values(arguments: Any) -> Iterator[str | int]:
    """The shallowest first, so that one long list does not crowd out the other arguments."""
    found = [arguments]
    for value in found:
        if isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            found += islice(items, max(0, _MOST_VALUES - len(found)))
        elif isinstance(value, str | int):
            yield value


def _without(values: set[str], message: str) -> str:
    """With a digit in place of each value, to be dropped like any number."""
    echoes = {echo for value in values if not value.isdigit() for echo in _echoes(value, message)}
    for echo in sorted(echoes, key=lambda echo: (-len(echo), echo)):
        message, *pieces = message.split(echo)
        for piece in pieces:
            message += (echo if _is_by_chance(message[-1:], echo, piece[:1]) else "0") + piece
    return message


def _is_by_chance(before: str, echo: str, after: str) -> bool:
    if (before.isalnum() and echo[0].isalnum()) or (after.isalnum() and echo[-1].isalnum()):
        return True
    return echo in _SENTENCE_WORDS and before == " " and (after == " " or (after == ":" and len(echo) > 2))


def _echoes(value: str, message: str) -> Iterator[str]:
    """What the message repeats of a value: all of it, its start, or a part of a URL, path or address."""
    plain = unquote(value).strip()
    spellings = {plain, repr(value)[1:-1], value.replace(" ", "+")}
    if len(plain) < _LONGEST_ADDRESS and " " not in value and not plain.isalnum():
        parts = re.split(r"[/:@?&=#]+", plain)
        names = {*parts, *(part.rpartition(".")[0] for part in parts)} - {"http", "https"}
        spellings.update(name for name in names if len(name) > 1)
        spellings.add("/" + plain.partition("//")[2].partition("/")[2])
    for spelling in spellings:
        start = message.find(spelling[:_LONG_VALUE])
        if start < 0 or not any(map(str.isalpha, spelling)):
            continue
        if message.startswith(spelling, start):
            yield spelling
        else:
            pairs = zip(spelling, message[start:], strict=False)
            yield "".join(same for same, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
