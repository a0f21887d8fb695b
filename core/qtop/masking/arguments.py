"""Finds and masks the secrets in a job's arguments, which are any JSON values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from qtop.masking.assignments import is_field_name, is_placeholder
from qtop.masking.command_lines import BEFORE_POSITIONAL_SECRET, secrets_in_command_words
from qtop.masking.formats import basic_password
from qtop.masking.names import NAME_HINTS, Marking, marking_of, marks_secret
from qtop.masking.spans import MASK, compiled
from qtop.masking.text import marked_secrets_in_text, secrets_in_text
from qtop.masking.words import word_set

DEEPEST_SHOWN = 40

_LABELS = ("name", "key", "Name", "Key")  # As in {"name": "DB_PASSWORD", "value": "..."}
_LABELLED = ("value", "Value")
_VARIABLE = r"[A-Z][A-Z0-9_]{1,60}="
_BEFORE_SCRIPT = r"-[a-z]{0,4}c"  # As in sh -c
_PUBLIC_FIELDS = word_set("user username login email host port type region scheme method database project_id")
_READ_CLOSELY = 20_000
_FEW_KEYS = 50


def secret_keys(mapping: dict[Any, Any]) -> list[Any]:
    keys = [key for key in _hinted(mapping) if marks_secret(key, mapping[key])]
    return keys + _labelled_secret(mapping)


def secret_items(items: Sequence[Any], names: Sequence[str] = ()) -> dict[int, int]:
    """By position, the items that are or end in a secret, and how many characters come before it."""
    found = {}
    if _may_be_command(items):
        found = secrets_in_command_words(items)
        for position, item in enumerate(items):
            if isinstance(item, str) and (variable := compiled(_VARIABLE).match(item)):
                if position and compiled(_BEFORE_SCRIPT).fullmatch(str(items[position - 1])[:10]):
                    continue  # The value ends with its word, as in any text.
                value = item[variable.end() :]
                if marks_secret(variable[0][:-1], value) and not is_placeholder(value):
                    found[position] = variable.end()
    if len(items) == 2 and _is_named_value(*items):
        found[1] = 0
    return found | {at: 0 for at, name in enumerate(names[: len(items)]) if marks_secret(name, items[at])}


def without_secret_items(items: Sequence[Any], names: Sequence[str] = ()) -> list[Any]:
    masked = list(items)
    for position, kept in secret_items(items, names).items():
        masked[position] = (items[position][:kept] if kept else "") + MASK
    return masked


def masked_value(value: Any, mask: Callable[[str], str], depth: int = 0, names: Sequence[str] = ()) -> Any:
    """`mask` deals with each text, keys included. `names` are those of a list's items."""
    if isinstance(value, str):
        return mask(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > DEEPEST_SHOWN:
        return "…"
    if not isinstance(value, dict):
        return [masked_value(item, mask, depth + 1) for item in without_secret_items(value, names)]
    secret, masked = set(secret_keys(value)), {}
    for position, (key, item) in enumerate(value.items(), 1):
        shown_key = mask(key) if isinstance(key, str) else key
        if shown_key in masked:
            shown_key = f"{shown_key} ({position})"
        masked[shown_key] = MASK if key in secret else masked_value(item, mask, depth + 1)
    return masked


def secrets_in(args: Sequence[Any], kwargs: dict[str, Any], params: Sequence[str] = ()) -> list[str]:
    """Arguments may be megabytes, so this takes a whole level of nesting at a time, in bulk operations."""
    named = list(_item_secrets(args, params))
    texts: list[str] = []
    level = [*args, kwargs]
    while level:
        kinds = set(map(type, level))
        strings, mappings, lists = (_of_kind(level, kinds, kind) for kind in (str, dict, list | tuple))
        keys = set(chain.from_iterable(mappings))
        texts += strings + _of_kind(keys, set(map(type, keys)), str)
        for key in _hinted(keys):
            if marking_of(key) is not Marking.NONE:
                named += _named_secrets(key, mappings)
        if not keys.isdisjoint(_LABELLED):
            named += [each[key] for each in mappings for key in _labelled_secret(each)]
        level = [*chain.from_iterable(map(dict.values, mappings)), *chain.from_iterable(lists)]
        if lists:
            named += chain.from_iterable(map(_item_secrets, _may_hold_secret_items(lists)))
    text = "\0".join(texts)
    found = secrets_in_text(text) if len(text) <= _READ_CLOSELY else _secrets_in_long(texts)
    secrets = found + _strings(named)
    return secrets + [basic_password(secret.rpartition(" ")[2]) for secret in secrets[:_FEW_KEYS]]


def _secrets_in_long(texts: list[str]) -> list[str]:
    first = "\0".join(text[: _READ_CLOSELY // 10] for text in texts[:_FEW_KEYS])[: _READ_CLOSELY // 4]
    # An attachment in base64 or hex has none of the signs that come between a name and a secret.
    readable = [text for text in texts if len(text) < _READ_CLOSELY or _has_signs(text.rstrip("="))]
    return secrets_in_text(first) + marked_secrets_in_text("\0".join(readable))


def _has_signs(text: str) -> bool:
    return any(sign in text for sign in " :=>,")


def _of_kind(values: Iterable[Any], kinds: set[type], wanted: Any) -> list[Any]:
    matching = {kind for kind in kinds if issubclass(kind, wanted)}
    if matching == kinds:
        return list(values)
    return [value for value in values if type(value) in matching] if matching else []


def _hinted(keys: Iterable[Any]) -> list[str]:
    """The keys that could be the name of a secret."""
    names = [key for key in keys if isinstance(key, str)]
    if len(names) <= _FEW_KEYS:
        return names
    joined = "\0".join(names).lower()
    hints = [hint for hint in NAME_HINTS if hint in joined]
    return list(filter(compiled(f"(?i){'|'.join(hints)}").search, names)) if hints else []


def _named_secrets(key: str, mappings: list[dict[Any, Any]]) -> list[Any]:
    return [each[key] for each in mappings if key in each and marks_secret(key, each[key])]


def _labelled_secret(mapping: dict[Any, Any]) -> list[str]:
    return [
        key
        for key in _LABELLED
        if key in mapping
        for label in _LABELS
        if isinstance(name := mapping.get(label), str) and marks_secret(name, mapping[key])
    ]


def _is_named_value(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or not isinstance(value, str) or not marks_secret(name, value):
        return False
    return bool(compiled(r"[A-Za-z][A-Za-z0-9_.-]{1,60}").fullmatch(name)) and not is_field_name(name, value)


def _may_hold_secret_items(lists: list[Sequence[Any]]) -> list[Sequence[Any]]:
    if _may_be_command(chain.from_iterable(lists)):
        return lists
    pairs = [items for items in lists if len(items) == 2 and isinstance(items[0], str)]
    names = set(_hinted({name for name, _ in pairs}))
    return [pair for pair in pairs if pair[0] in names]


def _may_be_command(items: Iterable[Any]) -> bool:
    starts = "\0" + "\0".join([item[:80] for item in items if isinstance(item, str)])
    if "\0-" in starts or any(map(starts.__contains__, BEFORE_POSITIONAL_SECRET)):
        return True
    return "=" in starts and bool(compiled(rf"\0{_VARIABLE}").search(starts))


def _item_secrets(items: Sequence[Any], names: Sequence[str] = ()) -> Iterator[Any]:
    for position, kept in secret_items(items, names).items():
        yield items[position][kept:] if kept else items[position]


def _strings(secrets: list[Any]) -> list[str]:
    found = []
    for secret in secrets:
        if isinstance(secret, dict):
            secrets += (item for key, item in secret.items() if key not in _PUBLIC_FIELDS)
        elif isinstance(secret, list | tuple):
            secrets += secret
        else:
            found.append(str(secret))
    return found
