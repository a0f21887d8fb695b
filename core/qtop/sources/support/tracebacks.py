"""Reads tracebacks as queue systems store them."""

import re
import zlib

_MOST_BYTES = 2**20


def decompressed(packed: bytes) -> bytes:
    """Cut off if it is very long. Empty if it is not zlib's."""
    try:
        return zlib.decompressobj().decompress(packed, _MOST_BYTES)
    except zlib.error:
        return b""


def exception_in(traceback: str) -> str:
    """The exception and its message: after the last frame in Python, and before the first elsewhere."""
    _, has_frames, tail = traceback.rpartition('\n  File "')
    if not has_frames:
        return re.split(r"\n {4}(?=at |\(|\S+:\d+: )", traceback, maxsplit=1)[0].strip()
    unindented = re.search(r"\n(?=\S)", tail)
    return (tail[unindented.end() :] if unindented else traceback).strip()
