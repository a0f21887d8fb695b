"""Spells the console's symbols for terminals that cannot show them."""

import codecs
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import TextIO

from rich.cells import cell_len

_SYMBOLS = str.maketrans(
    "─━│╭╮╰╯┌┐└┘├┤┬┴┊╌╱—–…·×●○◆▲▼✖✔▌▏█░▁▂▃▄▅▆▇←→↑↓‹›",
    "--|++++++++++++: /--~-x*o*^vx+>|#._.-=+*#<>^v<>",
)
BRAILLE = 0x2800
DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # Left and right, from the bottom up.


def spelling_for(terminal: TextIO) -> Callable[[str], str]:
    if not _shows_unicode(terminal):
        return _in_ascii
    # The Linux console's fonts have no braille.
    return (lambda text: text.translate(_dot_patterns())) if os.environ.get("TERM") == "linux" else str


def _in_ascii(text: str) -> str:
    text = text.translate(_SYMBOLS).translate(_dot_patterns())
    return re.sub(r"[^\0-\x7f]", lambda found: "?" * cell_len(found[0]), text)


@cache
def _dot_patterns() -> dict[int, str]:
    return {BRAILLE + dots: _lookalike(dots) for dots in range(1, 256)}


def _lookalike(dots: int) -> str:
    levels = [level for side in DOTS for level, dot in enumerate(side) if dots & dot]
    if max(levels) - min(levels) >= 2:
        return "#" if len(levels) >= 6 else "|"
    return "=" if len(levels) == 4 else "_.-'"[max(levels)]


def _shows_unicode(terminal: TextIO) -> bool:
    # Python turns the C locale into UTF-8. With no locale set at all, that is nearly always right.
    asked_for_c = (os.environ.get("LC_ALL") or os.environ.get("LANG")) in ("C", "POSIX")
    encoding = codecs.lookup(terminal.encoding).name
    return encoding == "utf-8" and not (sys.flags.utf8_mode and asked_for_c)
