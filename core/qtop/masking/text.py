"""Masks text: the secrets that can be recognised in it, and echoes of those that are known."""

import functools
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from qtop.masking import formats
from qtop.masking.assignments import assigned_secrets, is_placeholder
from qtop.masking.command_lines import BEFORE_POSITIONAL_SECRET, positional_secrets, secrets_in_command_text
from qtop.masking.echoes import Echoes
from qtop.masking.names import NAME_HINTS, SECRET_KINDS_OF_CODE
from qtop.masking.spans import MASK, Reading, Span, has_escapes, hidden, lowered, readings
from qtop.masking.words import is_prose

NO_ECHOES = Echoes(())

_SCHEMES = ("bearer ", "basic ")
_MARKS = (*NAME_HINTS, *formats.PARTS, *BEFORE_POSITIONAL_SECRET, *_SCHEMES)
_TOKENS = tuple(formats.TOKENS)
_STEMS = ("auth", "pass", "gh", "hook", "cv", "k_")  # One search for each rules out several hints.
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
    every = {*_MARKS, *_TOKENS, "-----"} - {"code"}
    hints = sorted(hint for hint in every if not any(name in hint != name for name in ("auth", "pass")))
    # Most codes are ordinary, as zip_code is.
    codes = "|".join(f"(?<={kind}code)|(?<={kind}.code)" for kind in SECRET_KINDS_OF_CODE)
    # Grouped by their first character, they are three times as quick to seek.
    groups = [
        f"{re.escape(first)}(?:{'|'.join(re.escape(hint[1:]) for hint in group)})"
        for first, group in groupby(hints, key=lambda hint: hint[0])
    ]
    return re.compile("|".join([*groups, f"code(?:{codes})", r"-(?<![\w-]-)", r"\n[\w+/]{64}"]))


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
    for hint in _hints_in(lower, _TOKENS):
        yield from formats.tokens(hint, text)
    if "\n" in text or "-----" in text:
        yield from (span for span in formats.private_keys(text) if span.end > span.start)


def _marked(text: str, lower: str) -> Iterator[Span]:
    for hint in _hints_in(lower, _MARKS):
        if hint in NAME_HINTS:
            yield from assigned_secrets(hint, text, lower)
        elif hint in _SCHEMES:
            yield from formats.scheme_credentials(hint, text, lower)
        elif hint in BEFORE_POSITIONAL_SECRET:
            yield from positional_secrets(hint, text)
        else:
            yield from (
                at for at in formats.parts(hint, lower) if not is_placeholder(text[at.start : at.end])
            )
    if "-" in text:
        yield from secrets_in_command_text(text)


def _hints_in(lower: str, hints: tuple[str, ...]) -> list[str]:
    return [
        hint for stem, group in _by_stem(hints).items() if stem in lower for hint in group if hint in lower
    ]


@functools.cache
def _by_stem(hints: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for hint in hints:
        groups.setdefault(next((stem for stem in _STEMS if stem in hint), ""), []).append(hint)
    return groups
