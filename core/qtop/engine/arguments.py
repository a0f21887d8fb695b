"""Checks the arguments of a request by name against what its task allows."""

import re
from typing import Any

import msgspec

from qtop.durations import parse_duration
from qtop.errors import BadInput
from qtop.stores.records import TaskSpec
from qtop.text import plural

LONGEST_COMMAND_ARGUMENT = 65_536
_ARGUMENT_TYPES = {"int": int, "float": float, "bool": bool, "list": list, "dict": dict}


def check_count(spec: TaskSpec, count: int) -> None:
    least, most = spec.least_args, spec.most_args
    if count < least or (most is not None and count > most):
        bound, edge = ("at least ", least) if count < least else ("at most ", most or 0)
        takes = f"{'' if least == most else bound}{plural(edge, 'argument')}"
        raise BadInput(f"'{spec.options.task}' takes {takes}, not {count}.")


def checked_arguments(spec: TaskSpec, args: list[Any]) -> list[Any]:
    """The arguments of a request by name, as the task will get them."""
    check_count(spec, len(args))
    if spec.options.kind == "command":
        return _command_arguments(spec, args)
    if spec.options.kind == "builtin":
        parse_duration(args[0])
    return [_typed(spec, position, value) for position, value in enumerate(args)]


def _typed(spec: TaskSpec, position: int, value: Any) -> Any:
    """A command line has only text, so text becomes what the parameter is annotated as."""
    kind = spec.arg_types[position] if position < len(spec.arg_types) else ""
    if isinstance(value, str) and kind == "uuid":
        from uuid import UUID

        try:
            return str(UUID(value.strip()))
        except ValueError:
            raise BadInput(f"Argument {position + 1} of '{spec.options.task}' must be a UUID.") from None
    if not isinstance(value, str) or kind not in _ARGUMENT_TYPES:
        return value
    try:
        return msgspec.json.decode(value.lower() if kind == "bool" else value, type=_ARGUMENT_TYPES[kind])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise BadInput(f"Argument {position + 1} of '{spec.options.task}' must be a JSON {kind}.") from None


def _command_arguments(spec: TaskSpec, args: list[Any]) -> list[str]:
    task, rule = spec.options.task, spec.args
    words = [str(each) if type(each) is int else each for each in args]
    if words and not rule:
        raise BadInput(f"'{task}' takes no arguments. To allow some, set args under [tasks.{task}].")
    if isinstance(rule, tuple) and len(words) != len(rule):
        raise BadInput(f"'{task}' takes {plural(len(rule), 'argument')}, not {len(words)}.")
    for number, word in enumerate(words, 1):
        if not isinstance(word, str) or "\0" in word or len(word) > LONGEST_COMMAND_ARGUMENT:
            raise BadInput(
                f"Argument {number} of '{task}' must be text of at most 65,536 characters, with no NUL."
            )
        pattern = rule[number - 1] if isinstance(rule, tuple) else None
        if pattern is not None and not re.fullmatch(pattern, word):
            raise BadInput(f"Argument {number} of '{task}' must match {pattern}")
        # A loose pattern such as [\w.-]+ must not let an option in; only one that opens with a dash does.
        if word.startswith("-") and not re.match(r"[\^(\\]*(\?:)?-", pattern or ""):
            raise BadInput(
                f"Argument {number} of '{task}' starts with '-', so the command could take it as an option."
            )
    return words
