"""Reads a command's `env_file`. No message shows a value, which may be a secret."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from qtop.engine.permissions import refuse_exposed_file
from qtop.errors import BadInput, TooLarge

_LARGEST_FILE = 1024 * 1024
# A shell would make something else of these than other readers do.
_SHELL_SYNTAX = r"\$\(|`|\\\$"
_UNQUOTED_SHELL_SYNTAX = rf"{_SHELL_SYNTAX}|\\|^~(/|$)|;\s|\s[A-Za-z_]\w*="
_TYPOGRAPHIC_QUOTES = "‘’“”„"


def read_env_file(path: Path, user: str | None, inherited: Mapping[str, str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    known, room = dict(inherited), _LARGEST_FILE
    for binding in parse_stream(io.StringIO(_text_of(path, user))):
        if binding.key is None and not binding.error:
            continue
        try:
            name, value = _variable(binding, known, room)
        except BadInput as error:
            typed = binding.original.string
            line = binding.original.line + typed[: len(typed) - len(typed.lstrip())].count("\n")
            raise BadInput(f"{path}, line {line}: {error}") from None
        variables[name] = known[name] = value
        room -= len(value)
    return variables


def _text_of(path: Path, user: str | None) -> str:
    try:
        # Without blocking, in case it is a pipe.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), encoding="utf-8-sig") as file:
            refuse_exposed_file(path, os.fstat(file.fileno()), user)
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError:
        raise BadInput("The path of an env_file cannot hold a NUL.") from None
    if len(text) > _LARGEST_FILE:
        raise TooLarge(f"{path} is larger than 1 MiB, the limit for an env_file.")
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _variable(binding: Binding, known: Mapping[str, str], room: int) -> tuple[str, str]:
    name, value = binding.key, binding.value
    if binding.error or name is None or value is None:
        raise BadInput("each line must be NAME=value, with any quotes closed, or a # comment.")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise BadInput("a name may hold only letters, digits and underscores.")
    opening = binding.original.string.partition("=")[2].lstrip()[:1]
    if opening and opening in _TYPOGRAPHIC_QUOTES:
        raise BadInput(f"{name} has typographic quotes. Type plain ones.")
    if opening == "'":  # The library would expand these too, and so change a password.
        return name, value
    if bare := next((each for each in re.findall(r"\$(\w+)", value) if each == name or each in known), None):
        raise BadInput(f"write ${{{bare}}}, with braces, for its value. Plain text goes in 'single' quotes.")
    if re.search(_SHELL_SYNTAX if opening == '"' else _UNQUOTED_SHELL_SYNTAX, value):
        raise BadInput(f"no shell reads this file. If {name} is plain text, put it in 'single' quotes.")
    parts = list(parse_variables(value))
    if any(isinstance(part, Variable) and part.default is None and part.name not in known for part in parts):
        raise BadInput(
            f"{name} uses a variable that is not set. If it is plain text, put it in 'single' quotes."
        )
    resolved = [part.resolve(known) for part in parts]
    if sum(map(len, resolved)) > room:
        raise BadInput("once expanded, the values come to over 1 MiB, the limit for an env_file.")
    return name, "".join(resolved)
