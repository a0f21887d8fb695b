"""Reads Redis's raw replies, and checks their form."""

from collections.abc import Callable, Sequence
from typing import Any

from qtop.sources.support import parsing

Command = tuple[str | bytes | int | float, ...]

_TEXTS = {str, bytes}
_TEXTS_OR_NONE = {str, bytes, type(None)}


def pairs(reply: Sequence[Any] | None) -> list[tuple[Any, Any]]:
    """Members with their scores, or fields with their values."""
    return list(zip(reply[::2], reply[1::2], strict=True)) if reply else []


def server_time(reply: list[str]) -> float:
    """Epoch seconds, from the reply to TIME."""
    return int(reply[0]) + int(reply[1]) / 1e6


def is_well_formed(command: Command, reply: Any) -> bool:
    """Whether Redis could have answered so. Proxies and other servers speak its protocol too."""
    fits = _FORMS.get(command[0])
    return fits is None or fits(command, reply)


def _is_list(reply: Any, of: set[Any] = _TEXTS) -> bool:
    return type(reply) is list and of.issuperset(map(type, reply))


def _is_pairs(reply: Any) -> bool:
    return _is_list(reply) and len(reply) % 2 == 0


def _is_number(text: Any) -> bool:
    return type(text) in _TEXTS and text.isascii() and text.isdigit() and len(text) <= 100


def _is_page(reply: Any, is_body: Callable[[Any], bool]) -> bool:
    return type(reply) is list and len(reply) == 2 and _is_number(reply[0]) and is_body(reply[1])


def _is_stream_entry(entry: Any) -> bool:
    match entry:
        case [str(entry_id), fields]:
            return list(map(_is_number, entry_id.split("-"))) == [True, True] and _is_pairs(fields)
    return False


_Form = Callable[[Command, Any], bool]
_COMMANDS_BY_FORM: dict[str, _Form] = {
    "DBSIZE EXISTS HEXISTS HLEN LLEN PTTL PUBLISH SCARD SISMEMBER TTL ZCARD ZCOUNT": (
        lambda _, reply: type(reply) is int
    ),
    "LPOS": lambda _, reply: reply is None or type(reply) is int,
    "CLIENT GET GETRANGE HGET INFO LINDEX TYPE ZSCORE": lambda _, reply: type(reply) in _TEXTS_OR_NONE,
    "SRANDMEMBER": lambda command, reply: _is_list(reply) if command[2:] else type(reply) in _TEXTS_OR_NONE,
    "HVALS LRANGE SMEMBERS": lambda _, reply: _is_list(reply),
    "HGETALL": lambda _, reply: _is_pairs(reply),
    "ZRANGE ZRANGEBYSCORE ZREVRANGE ZREVRANGEBYSCORE": (
        lambda command, reply: _is_pairs(reply) if "WITHSCORES" in command[4:] else _is_list(reply)
    ),
    "HMGET": lambda command, reply: _is_list(reply, _TEXTS_OR_NONE) and len(reply) == len(command) - 2,
    "MGET": lambda command, reply: _is_list(reply, _TEXTS_OR_NONE) and len(reply) == len(command) - 1,
    "SCAN": lambda _, reply: _is_page(reply, _is_list),
    "HSCAN ZSCAN": lambda _, reply: _is_page(reply, _is_pairs),
    "XREVRANGE": lambda _, reply: type(reply) is list and all(map(_is_stream_entry, reply)),
    "TIME": lambda _, reply: _is_page(reply, _is_number) and bool(parsing.moment(server_time(reply))),
}
_FORMS: dict[object, _Form] = {
    name: form for names, form in _COMMANDS_BY_FORM.items() for name in names.split()
}
