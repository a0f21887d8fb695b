"""Cuts a job's output into the chunks that are stored.

Cuts follow fixed places in the output, so that the supervisor, which saves it as it comes, and the worker,
which sends the rest at the end, make the same chunks, even if they resume at different places after a gap.
"""

import re
from collections.abc import Callable, Iterable

from qtop.engine.shared_memory import Stretch
from qtop.output import Chunk
from qtop.terminal_text import compacted, is_plain, rendered

_AT_A_LINE_EVERY = 16 * 1024
_ANYWHERE_EVERY = 64 * 1024
_LONGEST_HELD_BYTES = 4096
# No token starts like these, so they may be shown before their end is known.
_HARMLESS_WORD = rb"""(?x) [A-Za-z]? [a-z]{0,12} [.:?!]* | [.#=*>-]+
    | [(\[]? [\d.,:]* (?: % | [A-Za-z]{0,3} (?:/s)? ) [)\]]?"""


def chunks_of(stretches: Iterable[Stretch], mask: Callable[[str], str]) -> list[Chunk]:
    chunks = []
    for offset, data in stretches:
        start = 0
        while start < len(data):
            stop = _next_cut(data, offset, start)
            text = mask(compacted(data[start:stop].decode(errors="replace")))
            # Control sequences may split a secret, and readers do not know those that `mask` does.
            if not is_plain(text) and (masked := mask(shown := rendered(text))) != shown:
                text = masked
            chunks.append(Chunk(offset + start, offset + stop, text))
            start = stop
    return chunks


def without_unfinished_word(stretch: Stretch) -> Stretch:
    """It could be the start of a secret, which masking would not yet recognise."""
    start, data = stretch
    if data[-1:].isspace():
        return stretch
    word = data[-_LONGEST_HELD_BYTES:].rsplit(None, 1)[-1]
    visible = compacted(word.decode(errors="replace")).encode()
    return stretch if re.fullmatch(_HARMLESS_WORD, visible) else Stretch(start, data[: -len(word)])


def _next_cut(data: bytes, offset: int, start: int) -> int:
    least = start + _AT_A_LINE_EVERY - (offset + start) % _AT_A_LINE_EVERY
    most = least + _ANYWHERE_EVERY - (offset + least) % _ANYWHERE_EVERY
    if (line_break := data.find(b"\n", least, most)) >= 0:
        return line_break + 1
    if len(data) <= most:
        return len(data)
    for separator in (b"\r", b" "):
        if (found := data.rfind(separator, least, most)) >= 0:
            return found
    # Not inside a character.
    return next((cut for cut in range(most, most - 4, -1) if data[cut] >> 6 != 0b10), most)
