"""Turns one settings file, as a person wrote it, into checked values."""

import os
import re
import shlex
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from qtop.config.settings import Settings
from qtop.durations import parse_duration
from qtop.errors import BadInput, TooLarge, suggestion
from qtop.text import cut

LARGEST_FILE = 4 * 1024 * 1024

_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", ">", ">>", "<", "2>", "2>&1"}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise TooLarge(f"{path} is larger than 4 MiB, the limit for a settings file.")
        return tomllib.loads(text)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}.{_likely_slip(text, str(error))}") from None


def _likely_slip(text: str, complaint: str) -> str:
    place = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if odd := re.search(r"[^\t -~]", re.sub(r"\"[^\"]*\"|#.*", "", line)):
        return f" That line has a {unicodedata.name(odd[0], 'control character').lower()}: type it anew."
    if "\\" in line:
        return " Text with a backslash needs 'single' quotes."
    if "=" in line:
        return ' Text needs quotes, as in timeout = "5m".'
    return " Each line must be a [table], a key = value or a # comment." if line else ""


def checked(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """The table with durations as seconds and paths made absolute; any fault names the file and the key."""
    values: dict[str, Any] = _check(table, inspect.type_info(Settings), (), path)
    return values


def _check(value: Any, kind: inspect.Type, keys: tuple[str, ...], path: Path) -> Any:
    if not isinstance(value, dict):
        example = f"{keys[0]}.NAME" if keys[1:] or isinstance(kind, inspect.DictType) else keys[0]
        raise BadInput(f"{path}: {'.'.join(keys)} must be a table, such as [{example}].")
    if isinstance(kind, inspect.DictType):
        return {name: _check(item, kind.value_type, (*keys, name), path) for name, item in value.items()}
    assert isinstance(kind, inspect.StructType)
    fields = {field.name: field.type for field in kind.fields if field.name != "files"}
    annotations = {field.name: field.type for field in msgspec.structs.fields(kind.cls)}
    result = {}
    for name, item in value.items():
        key = ".".join((*keys, name))
        if name not in fields:
            raise BadInput(f"{path}: unknown setting '{key}'.{_hint(name, list(fields))}")
        if isinstance(fields[name], inspect.StructType | inspect.DictType):
            result[name] = _check(item, fields[name], (*keys, name), path)
            continue
        try:
            spelled = _respell(item, fields[name], path, value.get("user"))
            result[name] = msgspec.convert(spelled, annotations[name], strict=False)
        except (ValueError, RuntimeError) as error:
            reason = str(error) if isinstance(error, BadInput) else _reason(item, fields[name], error)
            raise BadInput(f"{path}: {key}: {reason}") from None
    return result


def _respell(value: Any, kind: inspect.Type, path: Path, user: object) -> Any:
    """The value in its one accepted form. `user` is that of the task which it belongs to."""
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    form = (kind.extra_json_schema or {}).get("description") if isinstance(kind, inspect.Metadata) else None
    if form != "variables" and "\0" in "".join(map(str, value if isinstance(value, list) else [value])):
        raise BadInput("it holds a NUL character.")
    if form == "duration":
        return parse_duration(value)
    if form == "secret" and not isinstance(value, str):
        raise BadInput("it must be one URL, in quotes.")  # Any other message would show the value.
    if form == "variables":
        return _variables(value)
    if form in ("command", "local command") and isinstance(value, str | list):
        words = _split_command(value) if isinstance(value, str) else _as_words(value)
        if words and isinstance(words[0], str) and "/" in words[0]:
            words[0] = _with_home(words[0], user) if form == "command" else _beside(path, words[0])
        return words
    if not isinstance(value, str):
        return value
    value = value.strip()
    if form == "requests":
        return [value]
    if form == "words":
        return value.replace(",", " ").split()
    if form == "path" and "://" in value:
        raise BadInput("it must name a file, and this is a URL.")  # As a path, its secret would be shown.
    if form == "path" or (form == "target" and value and not re.match(r"@|[\w+]+:", value)):
        return _beside(path, _with_home(value, user))
    if isinstance(kind, inspect.BoolType):
        return _SWITCHES.get(value.lower(), value)
    return value.lower() if isinstance(kind, inspect.LiteralType) else value


def _beside(file: Path, named: str) -> str:
    """Relative to the file, so that cron and a login shell mean the same place."""
    return str(file.absolute().parent / Path(named).expanduser())


def _with_home(named: str, user: object) -> str:
    """As in a crontab, "~" is the home of whoever runs the task. An unknown user is reported elsewhere."""
    own = re.sub(r"^~(?=/|$)", lambda _: f"~{user or ''}", named)
    expanded = os.path.expanduser(own)  # noqa: PTH111 - Path would drop the "./" of a program.
    return named if expanded == own else expanded


def _variables(table: Any) -> dict[str, str]:
    """No message shows a value, which may be a secret."""
    if not isinstance(table, dict):
        raise BadInput('it must be a table, such as { PGHOST = "db1" }.')
    for name, value in table.items():
        if not isinstance(value, str | int) or "\0" in str(value):
            raise BadInput(f"the value of {cut(name, 60)} must be text, in quotes.")
        if not re.fullmatch(r"[^=\s\0]+", name):
            raise BadInput(f"'{cut(name.partition('=')[0], 60)}' is not the name of a variable.")
        if re.search(rf"\${{?{re.escape(name)}\b", str(value)):
            raise BadInput(f"nothing is expanded here, so write {cut(name, 60)} out in full.")
    return {name: str(value).lower() if type(value) is bool else str(value) for name, value in table.items()}


def _as_words(command: list[Any]) -> list[Any]:
    return [str(word) if type(word) is int else word for word in command]


def _split_command(line: str) -> list[str]:
    words = shlex.split(line)
    if _SHELL_OPERATORS.intersection(words) or re.search(r"[$`*;|<>]", re.sub(r"'[^']*'", "", line)):
        raise BadInput('a command never meets a shell. To use one, write ["sh", "-c", "..."].')
    return words


def _reason(value: Any, kind: inspect.Type, error: Exception) -> str:
    shown = cut(repr(value), 60)
    if isinstance(kind, inspect.LiteralType):
        return f"{shown} is not one of {', '.join(map(str, kind.values))}."
    return f"{shown} will not do. {str(error).replace('`', '').replace(' | null', '')}."


def _hint(name: str, siblings: list[str]) -> str:
    sections = msgspec.structs.asdict(Settings())
    for section, values in sections.items():
        if name in getattr(values, "__struct_fields__", ()):
            return f" It belongs under [{section}], as {section}.{name}."
    if name == "target":
        return " It belongs at the top of the file, before any [table]."
    return suggestion(name, siblings) or f" Known here: {', '.join(siblings)}."
