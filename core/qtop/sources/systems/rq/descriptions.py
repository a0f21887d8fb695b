"""A job's task and arguments, from its description: "mail.send('a', tries=2)", or any text of its own."""

import json
import re
from typing import Any

from msgspec import Struct

from qtop.masking import mask_text

_LONGEST_ARGUMENT = 75  # RQ cuts a longer one here, and adds "...".
_CALL = re.compile(r"([\w.<>]+)\((.*)\)", re.DOTALL)
_NAME = re.compile(r"(\w+)=")
_CUT_TEXT = re.compile(r"'([^'\\]{74}\.\.\.)")
_UNLIKE_JSON = re.compile(r""""[^"]*"|'[^'"]*'|True|False|None""")
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_JSON = json.JSONDecoder()


class Call(Struct):
    task: str
    args: list[Any]
    kwargs: dict[str, Any]


class _Argument(Struct):
    value: Any
    end: int


def task_in(description: str) -> str:
    call = _CALL.fullmatch(description)
    return call[1] if call else mask_text(description)


def parse_call(description: str) -> Call:
    """From the first argument that is not plain, the rest stays text."""
    call = _CALL.fullmatch(description)
    if not call:
        # Views take a task's name to be harmless. Secrets belong in the arguments, which they mask.
        masked = mask_text(description)
        return Call(masked, [] if masked == description else [description], {})
    (task, spelled), position = call.groups(), 0
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    while position < len(spelled):
        name = _NAME.match(spelled, position)
        argument = _plain_argument(spelled, name.end() if name else position)
        if not argument or spelled[argument.end : argument.end + 2] not in (", ", ""):
            break
        if name:
            kwargs[name[1]] = argument.value
        else:
            args.append(argument.value)
        position = argument.end + 2
    if rest := spelled[position:]:
        args.append(rest)
    return Call(task, args, kwargs)


def _plain_argument(spelled: str, start: int) -> _Argument | None:
    """A literal with no escapes that JSON can hold. It is respelled as JSON of the same length."""
    if cut := _CUT_TEXT.match(spelled, start):
        return _Argument(cut[1], cut.end())
    literal = spelled[start : start + _LONGEST_ARGUMENT].partition("\\")[0]
    if literal.startswith("'"):
        text, closed, _ = literal[1:].partition("'")
        return _Argument(text, start + len(text) + 2) if closed else None
    as_json = _UNLIKE_JSON.sub(lambda part: _CONSTANTS.get(part[0]) or f'"{part[0][1:-1]}"', literal)
    try:
        value, length = _JSON.raw_decode(as_json)
    except ValueError:
        return None
    return _Argument(value, start + length)
