"""Tells which failures have the same cause: those whose errors have the same words and codes."""

import re
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice, takewhile
from typing import Any
from urllib.parse import unquote

_READ_CHARACTERS = 2000
_COMPARED_WORDS = 60
_MOST_VALUES = 1000
_LONG_VALUE = 24  # An error may repeat only the start of a value this long.

_EXCEPTION_NAME = r"[a-z_][\w.]{0,200}(?=: |$)"
# Numbers that say what went wrong, rather than to whom.
_CODE = r"""(?x)
    (?: \b(?: errno | winerror | sqlstate | signal | rc | status | http(?:/[\d.]{1,3})?
            | exit(?:ed)?(?:\ with)? | (?:status|error|err|exit|return|response|result|with|pg)[ _-]?code
          ) [\s:='"(\[]{1,4}
      | (?<![a-z]\ )\bcode [\s:='"]{1,4}
      | \berror\ \(? | \bcurl:\ \( | \b(?:ora|pls|tns)-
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
_SENTENCE_WORD = r"a|an|as|at|be|by|for|in|is|it|no|not|of|on|or|the|to|error|failed|file|host|name|user"


def cause_of(task: str, error: str, arguments: Any = ()) -> int:
    """A positive 63-bit number, equal for errors of one task that differ only in ids, numbers and the values
    in `arguments`, which is any JSON value."""
    shape = _shape(error[:_READ_CHARACTERS].strip().lower(), arguments)
    digest = blake2b(f"{task}\n{shape}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1


def _shape(error: str, arguments: Any) -> str:
    exception = named[0] if (named := re.match(_EXCEPTION_NAME, error)) else ""
    if not re.search(r"error|exception|^http\d", exception):
        exception = ""
    message = error.removeprefix(exception)
    values = {str(value)[:_READ_CHARACTERS].lower() for value in _values(arguments)}
    codes = re.findall(_CODE, _first_line(message))
    message = _first_line(_without(values, unquote(message).lower()))
    if exception not in ("keyerror", "indexerror"):
        codes += [status for status in re.findall(_HTTP_STATUS, message) if status not in values]
    words = re.findall(r"\w+", re.sub(_VARYING, " ", message))
    return " ".join([exception, *sorted(set(codes)), *words[:_COMPARED_WORDS]])


def _first_line(message: str) -> str:
    """With the next, if it only introduces that."""
    first, _, rest = message.partition("\n")
    return f"{first} {rest.lstrip().partition(chr(10))[0]}" if first.rstrip().endswith(":") else first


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
    echoes = {echo for value in values for echo in _echoes(value, message)}
    for echo in sorted(echoes, key=lambda echo: (-len(echo), echo)):
        is_common = re.fullmatch(_SENTENCE_WORD, echo)
        kept, *pieces = message.split(echo)
        for piece in pieces:
            before, after = kept[-1:], piece[:1]
            is_inside_word = (before.isalnum() and echo[0].isalnum()) or (
                after.isalnum() and echo[-1].isalnum()
            )
            is_in_sentence = is_common and before == after == " "
            kept += (echo if is_inside_word or is_in_sentence else "0") + piece
        message = kept
    return message


def _echoes(value: str, message: str) -> Iterator[str]:
    """What the message repeats of a value: all of it, its start, or a part of a URL, path or address."""
    if value.isdigit():
        return
    spellings = {unquote(value).strip(), repr(value)[1:-1], value.replace(" ", "+")}
    if len(value) < 300 and " " not in value:
        parts = re.split(r"[/:@?&=#]+", unquote(value))
        if len(parts) > 1 or "." in value:
            names = [*parts, *(part.rpartition(".")[0] for part in parts)]
            spellings.update(name for name in names if len(name) > 1 and name not in ("http", "https"))
            spellings.add("/" + unquote(value).partition("//")[2].partition("/")[2])
    for spelling in spellings:
        if (start := message.find(spelling[:_LONG_VALUE])) >= 0 and re.search(r"[^\W\d]", spelling):
            pairs = zip(spelling, message[start:], strict=False)
            yield "".join(same for same, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
