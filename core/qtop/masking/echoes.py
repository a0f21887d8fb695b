"""Finds known secrets where a text repeats them with nothing to mark them: whole, in part, or encoded."""

import binascii
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from qtop.masking.spans import MASK, Span, compiled, lowered, readings
from qtop.masking.words import is_ordinary_word, is_prose

SHORTEST_ECHO = 4
_PIECE = 8  # This many characters in a row, from anywhere in a secret, are an echo of it.
_PROSE_PIECE = 12  # It takes this many letters where they could be ordinary words.
_SOUGHT_WHOLE = 24
_INDEXED_TOTAL = 10_000
_REMEMBERED_TOTAL = 200
_LONG = 1000
_SORTED_BY = 100
_FEW_NEEDLES = 200
_ENCODED_RUN = r"[\w+/-]{5,}+(?:(?<=[\w+/-]{60})\r?\n[\w+/-]++)*+=*"


class Echoes:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(secret for each in secrets if len(secret := each.strip()) >= SHORTEST_ECHO)
        self._size = sum(map(len, self._secrets))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def spans(self, text: str) -> Iterator[Span]:
        """In the text as it is given: the caller undoes its escapes."""
        if not self._secrets or len(text) < SHORTEST_ECHO:
            return
        folded = _folded(text)
        if self._size <= _INDEXED_TOTAL:
            yield from self._index.spans(text, folded)
        elif likely := set(self._shortlist.likely_in(folded)):
            yield from _Index(likely).spans(text, folded)

    @cached_property
    def _index(self) -> "_Index":
        return (_remembered_index if self._size <= _REMEMBERED_TOTAL else _Index)(self._secrets)

    @cached_property
    def _shortlist(self) -> "_Shortlist":
        return _Shortlist(self._secrets)


class _Shortlist:
    """For secrets too many or too long to index: picks those that a text is likely to repeat."""

    def __init__(self, secrets: frozenset[str]) -> None:
        self._by_start = {
            _folded(spelling[:_SORTED_BY]): secret
            for secret in secrets
            for spelling in (secret, *_encodings(secret[:_SORTED_BY]))
        }
        self._starts = sorted(self._by_start)
        self._probes: defaultdict[int, set[str]] = defaultdict(set)  # By length.
        for start in self._starts:
            self._probes[min(len(start), _PIECE)].add(start[:_PIECE])
        self._by_end = {_folded(secret[-_PIECE:]): secret for secret in secrets}
        self._long = {secret: _folded(secret) for secret in secrets if len(secret) > _LONG}

    def likely_in(self, folded: str) -> Iterator[str]:
        """No more of each than the text could hold."""
        found = {self._by_end[end] for end in self._by_end.keys() & _pieces(folded)}
        for size, probes in self._probes.items():
            for position in _positions(folded, probes, size):
                # Thousands may start alike. The one that agrees furthest sorts next to the text.
                place = bisect(self._starts, folded[position : position + _SORTED_BY])
                found.update(self._by_start[start] for start in self._starts[max(0, place - 1) : place + 1])
        reach = len(folded)
        for secret in found:
            yield from (secret,) if len(secret) <= 2 * reach else (secret[:reach], secret[-reach:])
        for secret, spelled in self._long.items() if reach > _LONG else ():
            if (middle := spelled.find(folded[reach // 2 :][:_SOUGHT_WHOLE])) >= 0:
                yield secret[max(0, middle - reach) : middle + reach]


class _Index:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._words: set[str] = set()  # Short enough to occur inside other words and numbers by chance.
        self._whole: defaultdict[int, set[str]] = defaultdict(set)  # By length.
        self._pieces: set[str] = set()
        self._starts: set[str] = set()
        self._ends: set[str] = set()
        self._cut_ends: set[str] = set()  # Of secrets that the source gave cut short, as RQ does.
        self._shortest: set[str] = set()  # The smallest pieces of the starts and the ends.
        self._encoded: defaultdict[int, set[str]] = defaultdict(set)  # By length.
        for secret in secrets:
            if not (len(secret) <= _PIECE and is_ordinary_word(secret)) and secret != MASK:
                self._add(secret)

    def _add(self, secret: str) -> None:
        for encoded in map(_folded, _encodings(secret)):
            if len(encoded) > SHORTEST_ECHO:
                self._encoded[min(len(encoded), _PIECE)].update(_pieces(encoded) or [encoded])
        if len(secret) <= _PIECE and (secret.isdigit() or (secret.isalpha() and secret[1:].islower())):
            self._words.add(secret)
            return
        if secret.endswith(("...", "…")):
            self._cut_ends.add(_folded(secret.rstrip(".…")[-_PIECE:]))
        for spelling in {_folded(each) for each in _spellings(secret) if len(each) >= SHORTEST_ECHO}:
            if len(spelling) < _SOUGHT_WHOLE:
                self._whole[len(spelling)].add(spelling)
            self._pieces.update(_pieces(spelling))
            edges = f"{spelling[:_PROSE_PIECE]}\0{spelling[-_PROSE_PIECE:]}"
            self._shortest.update(_pieces(edges, SHORTEST_ECHO))
            for size in range(SHORTEST_ECHO, _PROSE_PIECE):
                self._starts.add(spelling[:size])
                self._ends.add(spelling[-size:])

    def spans(self, text: str, folded: str) -> Iterator[Span]:
        if self._words:
            for word in compiled(r"(?:(?<=-p)|(?<![^\W_]))(?=([^\W_]{4,8})(?![^\W_]))").finditer(text):
                if word[1] in self._words:
                    yield Span(*word.span(1))
        for size, whole in self._whole.items():
            yield from (Span(start, start + size) for start in _positions(folded, whole, size))
        yield from self._long_parts(text, folded)
        yield from self._parts_at_cuts(text, folded)
        yield from self._encoded_runs(text, folded)

    def _encoded_runs(self, text: str, folded: str) -> Iterator[Span]:
        """All of each run: the characters beside a match hold some bits of the secret too."""
        for size, known in self._encoded.items():
            if starts := set(_positions(folded, known, size)):
                for run in compiled(_ENCODED_RUN).finditer(text):
                    if not starts.isdisjoint(range(*run.span())):
                        yield Span(*run.span())

    def _long_parts(self, text: str, folded: str) -> Iterator[Span]:
        runs: list[Span] = []
        for start in sorted(_positions(folded, self._pieces, _PIECE)):
            joins_last = runs and start < runs[-1].end
            runs.append(Span(runs.pop().start if joins_last else start, start + _PIECE))
        word_end = 0
        for run in runs:
            if run.end > word_end and any(end in folded[run.start : run.end] for end in self._cut_ends):
                rest = compiled(r"""[^\s"']*""").match(text, run.end)
                word_end = rest.end() if rest else run.end
                yield Span(run.start, word_end)
            part, spelled = text[run.start : run.end], folded[run.start : run.end]
            is_edge = spelled in self._starts or spelled in self._ends
            if (
                not is_prose(part)
                or sum(map(str.isalpha, part)) >= _PROSE_PIECE
                or (is_edge and not _is_whole_words(text, run))
            ):
                yield run

    def _parts_at_cuts(self, text: str, folded: str) -> Iterator[Span]:
        """A few characters are enough beside an ellipsis, or at the text's edge if they are no word."""
        cuts = [Span(*cut.span()) for cut in compiled(r"\.\.\.+|…").finditer(text)]
        if folded[-SHORTEST_ECHO:] in self._shortest or folded[:SHORTEST_ECHO] in self._shortest:
            cuts += Span(0, 0), Span(len(text), len(text))
        for cut in cuts:
            for size in range(SHORTEST_ECHO, _PROSE_PIECE):
                before, after = Span(max(0, cut.start - size), cut.start), Span(cut.end, cut.end + size)
                for part, known in ((before, self._starts), (after, self._ends)):
                    if folded[part.start : part.end] in known and (
                        cut.end > cut.start or not is_prose(text[part.start : part.end])
                    ):
                        yield Span(part.start, min(part.end, len(text)))


_remembered_index = lru_cache(maxsize=128)(_Index)  # Many jobs carry the same secret.


def _is_whole_words(text: str, run: Span) -> bool:
    words = compiled("[A-Za-z]+").findall(text[run.start : run.end])
    return all(is_ordinary_word(word) or word.lower() in ("password", "secret", "token") for word in words)


def _folded(text: str) -> str:
    """Of the same length, without what form encoding, URL-safe base64 and a change of case would alter."""
    return lowered(text).replace("+", " ").replace("-", " ").replace("/", "_")


def _pieces(text: str, size: int = _PIECE) -> list[str]:
    return [text[start : start + size] for start in range(len(text) - size + 1)]


def _positions(text: str, needles: set[str], size: int) -> Iterator[int]:
    if len(needles) > min(_FEW_NEEDLES, len(text)):
        yield from [start for start in range(len(text) - size + 1) if text[start : start + size] in needles]
        return
    for needle in needles:
        start = -1
        while (start := text.find(needle, start + 1)) >= 0:
            yield start


def _spellings(secret: str) -> Iterator[str]:
    """A secret may itself hold what reads as an escape. Shells, SQL and CSV escape quotes in other ways."""
    yield from (reading.text for reading in readings(secret))
    if "'" in secret or '"' in secret:
        yield from (secret.replace("'", quote) for quote in ("''", "'\\''", "'\"'\"'"))
        yield secret.replace('"', '""')


def _encodings(secret: str) -> Iterator[str]:
    """Hex, and the base64 characters that the secret alone decides, at each offset in a longer text."""
    data = secret.encode(errors="replace")
    yield data.hex()
    for offset in range(3):
        encoded = binascii.b2a_base64(bytes(offset) + data).decode()
        yield encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
