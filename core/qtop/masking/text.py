"""Masks text: the secrets that can be recognised in it, and echoes of those that are known."""

import functools
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from qtop.masking import formats
from qtop.masking.assignments import assigned_secrets, is_placeholder
from qtop.masking.command_lines import secrets_in_command_text
from qtop.masking.echoes import Echoes
from qtop.masking.names import NAME_HINTS
from qtop.masking.spans import MASK, Reading, Span, has_escapes, hidden, lowered, readings
from qtop.masking.words import is_prose

NO_ECHOES = Echoes(())

_SCHEMES = ("bearer ", "basic ")
SHORT_TEXT = 200
_MOST_PASSES = 4
_READ_FOR_EXCERPT = 64_000


def mask_text(text: str, known: Echoes = NO_ECHOES) -> str:
    # A mask can change how the text beside it reads, so this goes on until masking changes nothing.
    for _ in range(_MOST_PASSES):
        masked = hidden(text, spans) if (spans := secret_spans(text, known)) else text
        if masked == text:
            break
        text, known = masked, NO_ECHOES
    return text


def mask_url(text: str) -> str:
    # Greedy, because people paste passwords that hold an unescaped "/" or "@".
    return mask_text(re.sub(r"^([\w+.-]++:/*+[^/:]*+:)(?!\d+/).*@", rf"\1{MASK}@", text))


def mask_part(text: str, part: Span, margin: int, known: Echoes) -> str:
    """One part of a long text. The `margin` characters on each side are read, but never shown."""
    start = max(0, part.start - margin)
    first, last = part.start - start, part.end - start
    spans = [
        Span(max(span.start, first) - first, min(span.end, last) - first)
        for span in secret_spans(text[start : part.end + margin], known)
        if span.end > first and span.start < last
    ]
    return hidden(text[part.start : part.end], spans)


def mask_excerpt(excerpt: str, whole: str) -> str:
    """Masked if it repeats a secret that only the rest of the text marks. Otherwise as it is."""
    known = Echoes(_unlike_words(secrets_in_text(whole[-_READ_FOR_EXCERPT:]))) if excerpt else NO_ECHOES
    if known and (masked := mask_text(excerpt, known)) != mask_text(excerpt):
        return masked
    return excerpt


def may_hold_secret(text: str) -> bool:
    """A quick test that spares most short texts a closer look."""
    return len(text) > SHORT_TEXT or has_escapes(text) or bool(_any_hint().search(text.lower()))


@functools.cache
def _any_hint() -> re.Pattern[str]:
    hints = sorted((*NAME_HINTS, *formats.TOKENS, *formats.PARTS, *_SCHEMES, "-----"))
    # Grouped by their first character, they are three times as quick to seek.
    groups = [
        f"{re.escape(first)}(?:{'|'.join(re.escape(hint[1:]) for hint in group)})"
        for first, group in groupby(hints, key=lambda hint: hint[0])
    ]
    return re.compile("|".join([*groups, r"-(?<![\w-]-)", r"\n[\w+/]{64}"]))


def secret_spans(text: str, known: Echoes) -> list[Span]:
    if not may_hold_secret(text):
        return list(known.spans(text))
    layers = list(readings(text))
    spans, found = [], []
    for reading in layers:
        for span in _recognised(reading.text):
            spans.append(reading.as_written(span))
            found.append(reading.text[span.start : span.end])
    return spans + echo_spans(layers, known) + echo_spans(layers, Echoes(_unlike_words(found)))


def echo_spans(layers: Iterable[Reading], known: Echoes) -> list[Span]:
    return [each.as_written(span) for each in layers for span in known.spans(each.text)] if known else []


def secrets_in_text(text: str) -> list[str]:
    if not may_hold_secret(text):
        return []
    return [each.text[start:end] for each in readings(text) for start, end in _recognised(each.text)]


def marked_secrets_in_text(text: str) -> list[str]:
    """Quicker, for megabytes: escapes stay as they are, and tokens are left to be known by their form."""
    return [text[start:end] for start, end in _marked(text, lowered(text))]


def _unlike_words(secrets: Iterable[str]) -> list[str]:
    """A word after "password:" may be no secret at all, so its echoes are left alone."""
    return [each for each in secrets if len(each) >= 6 and not (len(each) < 12 and is_prose(each))]


def _recognised(text: str) -> Iterator[Span]:
    lower = lowered(text)
    yield from _marked(text, lower)
    for hint in formats.TOKENS:
        if hint in lower:
            yield from formats.tokens(hint, text)
    if "\n" in text or "-----" in text:
        yield from (span for span in formats.private_keys(text) if span.end > span.start)


def _marked(text: str, lower: str) -> Iterator[Span]:
    for hint in NAME_HINTS:
        if hint in lower:
            yield from assigned_secrets(hint, text, lower)
    for hint in formats.PARTS:
        if hint in lower:
            yield from (
                at for at in formats.parts(hint, lower) if not is_placeholder(text[at.start : at.end])
            )
    for scheme in _SCHEMES:
        if scheme in lower:
            yield from formats.scheme_credentials(scheme, text, lower)
    if "-" in text:
        yield from secrets_in_command_text(text)
