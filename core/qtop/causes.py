"""Tells which failures have the same cause."""

import re
from hashlib import blake2b

# Addresses, and any word that holds a digit: ids, counts, ports, times, hashes.
_VARYING = r"(?<![\w.+-])[\w.+-]+@[\w.-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[^\W\d]*\d\w*"


def cause_of(task: str, error: str) -> int:
    """A positive 63-bit number, equal for errors of one task that differ only in ids and numbers."""
    shape = re.sub(_VARYING, "#", error.partition("\n")[0][:500].lower())
    shape = re.sub(r"-?#(?:[-.,:/ ]+#)*", "#", shape)
    digest = blake2b(f"{task}\n{shape}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1
