"""Patterns of keys, as Redis matches them and as qtop then narrows them."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from os.path import commonprefix


class KeyPatterns:
    """In each, "*" is any text. `prefix` goes before each, and is literal."""

    def __init__(self, patterns: Sequence[str], prefix: str = "") -> None:
        start, end = _shared_start(patterns), _shared_start([each[::-1] for each in patterns])[::-1]
        self.glob = starting_with(prefix + start) + escaped(end)  # It may fit other keys too.
        self.examples = [prefix + each.replace("*", "x") for each in patterns]
        self._longest_parts = {max(each.split("*"), key=len) for each in patterns}
        endings = "|".join(".*".join(map(re.escape, each.split("*"))) for each in patterns)
        self._regex = re.compile(f"{re.escape(prefix)}(?:{endings})", re.S)

    def among(self, keys: Collection[str]) -> list[str]:
        # Looking for the parts first is many times quicker, which matters with a million keys.
        for_parts = "".join(keys)
        if parts := [part for part in self._longest_parts if part in for_parts]:
            likely = dict.fromkeys(key for part in parts for key in keys if part in key)
            return list(filter(self._regex.fullmatch, likely))
        return []


def escaped(text: str) -> str:
    """A Redis pattern that fits only this text."""
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)


def starting_with(text: str) -> str:
    return f"{escaped(text)}*"


def starting_with_any(starts: Collection[str]) -> str:
    """Redis patterns have no alternatives, so this fits some other keys too."""
    classes = ("".join(map(re.escape, sorted(set(place)))) for place in zip(*starts, strict=False))
    return "".join(f"[{each}]" for each in takewhile(str.isascii, classes)) + "*"


def _shared_start(patterns: Sequence[str]) -> str:
    """Of their text before any wildcard. One with none gives nothing, so start and end cannot overlap."""
    return commonprefix([each.partition("*")[0] if "*" in each else "" for each in patterns])  # noqa: RUF071
