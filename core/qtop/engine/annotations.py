"""Turns a value into JSON and back, by the annotation of its parameter."""

import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

import msgspec

from qtop.engine.payloads import is_json

_SIMPLE = {int: "int", float: "float", bool: "bool", str: "", list: "list", dict: "dict"}
_KINDS = {"integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}
_PYDANTIC_MODULES = ("pydantic", "annotated_types")


class Misfit(TypeError):
    """The value does not fit the annotation."""


class Annotation:
    def __init__(self, hint: Any, kind: str) -> None:
        self.hint = hint
        self.kind = kind  # As in `TaskSpec.arg_types`.
        # A value of just this type needs no work.
        self.plain_type = hint if type(hint) is type and hint in _SIMPLE else None

    def from_json(self, value: Any) -> Any:
        if type(value) is self.plain_type or (type(value), self.plain_type) == (int, float):
            return value
        try:
            return msgspec.convert(value, self.hint, str_keys=True)
        except msgspec.ValidationError as error:
            raise Misfit(str(error).replace("`", "'")) from None

    def to_json(self, value: Any) -> Any:
        """Only if it would arrive as it was sent."""
        if type(value) is self.plain_type:
            return value
        if is_json(value):
            arriving = self.from_json(value)
            return str(arriving) if self.kind == "uuid" and arriving else value  # One spelling, for locks.
        for encoded in self._encodings(value):
            if _is_alike(value, self.from_json(plain := msgspec.json.decode(encoded))):
                return plain
        raise Misfit("part of it would not arrive as it was sent; annotate that part with its own type")

    def _encodings(self, value: Any) -> Iterator[bytes]:
        """With sets in order, so that equal requests coalesce. That works only if all keys are text."""
        with suppress(TypeError):
            yield msgspec.json.encode(value, order="deterministic")
        yield msgspec.json.encode(value)


class _PydanticAnnotation(Annotation):
    def __init__(self, hint: Any) -> None:
        self._pydantic = sys.modules["pydantic"]
        self._adapter = self._pydantic.TypeAdapter(hint)
        super().__init__(hint, _kind(schema := self._adapter.json_schema(), schema.get("$defs", {})))

    def from_json(self, value: Any) -> Any:
        try:
            return self._adapter.validate_json(msgspec.json.encode(value), by_name=True)
        except self._pydantic.ValidationError as error:
            first = error.errors()[0]  # Its own message would quote the value.
            raise Misfit(": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))) from None

    def _encodings(self, value: Any) -> Iterator[bytes]:
        """If it can be, without the fields that were not set, so that a partial update stays one."""
        for exclude_unset in (True, False):
            yield self._adapter.dump_json(
                value, by_alias=False, exclude_unset=exclude_unset, round_trip=True, warnings=False
            )


def annotation_of(
    written: Any, function: Callable[..., Any], *, may_be_none: bool = False
) -> Annotation | None:
    """None where it is of no use: it is Any, an unknown name, or a class with no JSON form."""
    if type(written) is type and written in _SIMPLE and not may_be_none:
        return Annotation(written, _SIMPLE[written])
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    with suppress(Exception):  # An annotation may be any expression.
        holder: Any = SimpleNamespace(__annotations__={"hint": written})
        hint = typing.get_type_hints(holder, names, include_extras=True)["hint"]
        allowed = hint | None if may_be_none else hint
        if "pydantic" in sys.modules and _mentions_pydantic(hint, set()):
            return _PydanticAnnotation(allowed)
        if (schema := msgspec.json.schema(hint)) and hint is not object:
            return Annotation(allowed, _kind(schema, schema.get("$defs", {})))
    return None


def _mentions_pydantic(hint: Any, seen: set[type]) -> bool:
    kind = hint if isinstance(hint, type) else type(hint)
    if any(base.__module__.startswith(_PYDANTIC_MODULES) for base in kind.__mro__):
        return True
    parts = list(typing.get_args(hint))
    if kind is hint and kind not in seen and dataclasses.is_dataclass(kind):
        seen.add(kind)
        parts += typing.get_type_hints(kind, include_extras=True).values()
    return any(_mentions_pydantic(part, seen) for part in parts)


def _kind(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    if reference := schema.get("$ref"):
        return _kind(definitions[reference.rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        kinds = {_kind(each, definitions) for each in choices if each.get("type") != "null"}
        return kinds.pop() if len(kinds) == 1 else ""
    if members := schema.get("enum"):
        return "int" if all(type(each) is int for each in members) else ""
    return "uuid" if schema.get("format") == "uuid" else _KINDS.get(schema.get("type", ""), "")


def _is_alike(sent: Any, arriving: Any) -> bool:
    """Equal, but for what does not matter: a tuple for a list, a zone's name, or a class that has no `==`."""
    if sent == arriving:
        return True
    if isinstance(sent, list | tuple) and isinstance(arriving, list | tuple):
        return len(sent) == len(arriving) and all(map(_is_alike, sent, arriving))
    if isinstance(sent, dict) and isinstance(arriving, dict):
        return sent.keys() == arriving.keys() and all(_is_alike(sent[key], arriving[key]) for key in sent)
    if isinstance(sent, datetime) and isinstance(arriving, datetime):
        return sent.astimezone(UTC) == arriving.astimezone(UTC)
    return (
        type(sent) is type(arriving)
        and bool(fields := _fields(sent))
        and _is_alike(fields, _fields(arriving))
    )


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if hasattr(value, "model_fields_set") else {}
