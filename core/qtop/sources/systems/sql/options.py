"""The parts of a target that say where in a database a system's tables are."""

from urllib.parse import unquote

_OURS = "schema", "prefix"


def split_options(address: str) -> tuple[str, dict[str, str]]:
    """The address without `schema=` and `prefix=`, which libpq would refuse, and their values."""
    if "?" not in address:
        return address, {}
    base, _, query = address.rpartition("?")
    pairs = [pair.partition("=") for pair in query.split("&")]
    kept = "&".join("".join(pair) for pair in pairs if pair[0] not in _OURS)
    return f"{base}?{kept}" if kept else base, {
        key: unquote(value) for key, _, value in pairs if key in _OURS
    }
