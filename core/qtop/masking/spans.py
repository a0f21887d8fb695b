"""Stretches of a text, and how to find them through its escapes."""

import functools
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MASK = "***"

_DEEPEST_ESCAPING = 3
_BYTE = r"(?:%|\\x)"
_ESCAPE = (
    rf"{_BYTE}[c-fC-F][0-9a-fA-F](?:{_BYTE}[89abAB][0-9a-fA-F]){{1,3}}|{_BYTE}[0-9a-fA-F]{{2}}"
    r"|\\3[0-7]{2}(?:\\2[0-7]{2}){1,3}|\\[0-3][0-7]{2}"
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U000[0-9a-fA-F]{5}"
    r"|\\[nrt -/:-@\[-`{-~]|&(?:#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5}|[A-Za-z]{2,8});|\x1b\[[0-9;]{0,30}[mK]"
)

compiled = functools.cache(re.compile)


class Span(NamedTuple):
    start: int
    end: int


def hidden(text: str, spans: Iterable[Span]) -> str:
    """With one mask for each stretch that the spans cover."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += text[position:start], MASK
        position = max(position, end)
    return "".join(pieces) + text[position:]


def lowered(text: str) -> str:
    """Each character keeps its position: "İ" alone would become two."""
    return text.replace("İ", "i").lower()


class Reading:
    """A text as written, or as it reads once a layer of URL, string, HTML and colour escapes is undone."""

    def __init__(self, text: str, source: "Reading | None" = None) -> None:
        self.text = text
        self._source = source
        # Where each undone escape ends, here and in the source.
        self._ends = [0]
        self._source_ends = [0]

    def as_written(self, span: Span) -> Span:
        if not self._source:
            return span
        return self._source.as_written(Span(self._in_source(span.start), self._in_source(span.end)))

    def unescaped(self) -> "Reading | None":
        if not has_escapes(self.text):
            return None
        reading, pieces = Reading("", self), []
        for escape in compiled(_ESCAPE).finditer(self.text):
            pieces.append(self.text[reading._source_ends[-1] : escape.start()] + _meaning(escape[0]))
            reading._ends.append(reading._ends[-1] + len(pieces[-1]))
            reading._source_ends.append(escape.end())
        reading.text = "".join(pieces) + self.text[reading._source_ends[-1] :]
        return reading if reading.text != self.text else None

    def _in_source(self, position: int) -> int:
        escape = bisect_right(self._ends, position) - 1
        return self._source_ends[escape] + position - self._ends[escape]


def has_escapes(text: str) -> bool:
    return "\\" in text or "%" in text or "&" in text or "\x1b" in text


def readings(text: str) -> Iterator[Reading]:
    reading: Reading | None = Reading(text)
    for _ in range(_DEEPEST_ESCAPING):
        if reading:
            yield reading
            reading = reading.unescaped()
    if reading:
        yield reading


@functools.lru_cache(maxsize=1024)
def _meaning(escape: str) -> str:
    if escape[0] == "\x1b":
        return ""
    if escape[0] == "&":
        import html

        return html.unescape(escape)
    if len(escape) == 2:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(escape[1], escape[1])
    characters = escape.replace("%", "\\x").encode().decode("unicode_escape")
    try:
        if escape[1] in "uU":
            return characters.encode("utf-16", "surrogatepass").decode("utf-16")
        return characters.encode("latin-1").decode()
    except UnicodeError:
        return characters
