"""Turns a value into JSON and back, by the annotation of its parameter."""

import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from qtop.engine.payloads import is_json

_SIMPLE = {int: "int", float: "float", bool: "bool", str: "", list: "list", dict: "dict"}
_KINDS = {"integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}
_NOT_JSON = (bytes, date, datetime, Decimal, time, timedelta, UUID)


class Misfit(TypeError):
    """The value does not fit the annotation."""


class Annotation:
    def __init__(self, hint: Any, kind: str) -> None:
        self.hint = hint
        self.kind = kind  # As in `TaskSpec.arg_types`.
        self.plain_type = (
            hint if type(hint) is type and hint in _SIMPLE else None
        )  # A value of it needs no work.

    def from_json(self, value: Any) -> Any:
        if type(value) is self.plain_type or (type(value), self.plain_type) == (int, float):
            return value
        try:
            return msgspec.convert(value, self.hint, str_keys=True, dec_hook=_validated_model)
        except msgspec.ValidationError as error:
            raise Misfit(str(error).replace("`", "'")) from None

    def to_json(self, value: Any) -> Any:
        """Only if it would arrive as it was sent."""
        if type(value) is self.plain_type:
            return value
        if is_json(value):
            self.from_json(value)
            return value
        try:
            plain = msgspec.json.decode(_encoded(value))
            arriving = self.from_json(plain)
            if arriving == value or _comparable(arriving) == _comparable(value):
                return plain
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise Misfit(str(error)) from None
        raise Misfit("part of it would not arrive as it was sent; annotate that part with its own type")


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
        schema = msgspec.json.schema(hint, schema_hook=_model_schema)
        if schema and hint is not object:
            return Annotation(hint | None if may_be_none else hint, _kind(schema, schema.get("$defs", {})))
    return None


def _encoded(value: Any) -> bytes:
    """With sets in order, so that equal requests coalesce. msgspec can do that only if all keys are text."""
    with suppress(TypeError):
        return msgspec.json.encode(value, enc_hook=_dumped_model, order="deterministic")
    return msgspec.json.encode(value, enc_hook=_dumped_model)


def _kind(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    if reference := schema.get("$ref"):
        return _kind(definitions[reference.rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf"):
        kinds = {_kind(each, definitions) for each in choices if each.get("type") != "null"}
        return kinds.pop() if len(kinds) == 1 else ""
    if members := schema.get("enum"):
        return "int" if all(type(each) is int for each in members) else ""
    return _KINDS.get(schema.get("type", ""), "")


def _is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel))


def _model_schema(kind: type) -> dict[str, Any]:
    if not _is_model(kind):
        raise NotImplementedError
    return {"type": "object"}


def _dumped_model(value: Any, mode: str = "json") -> Any:
    if not _is_model(type(value)):
        raise TypeError(f"a {type(value).__name__} would not arrive as it was sent")
    return value.model_dump(mode=mode, by_alias=True, round_trip=True)


def _validated_model(kind: Any, value: Any) -> Any:
    try:
        return kind.model_validate_json(msgspec.json.encode(value))
    except sys.modules["pydantic"].ValidationError as error:
        first = error.errors()[0]  # Its own message would quote the value.
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or kind.__name__}: {first['msg']}") from None


def _comparable(value: Any) -> Any:
    """Without differences that do not matter, such as a tuple for a list, or a class that has no `==`."""

    def normal(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: normal(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return list(map(normal, part))
        return part.astimezone(UTC) if isinstance(part, datetime) and part.tzinfo else part

    return normal(
        msgspec.to_builtins(
            value,
            builtin_types=_NOT_JSON,
            enc_hook=lambda model: _dumped_model(model, "python"),
        )
    )
