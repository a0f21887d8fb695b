"""A job's task and arguments, from its description: "mail.send('a', tries=2)", or any text of its own."""

import re
from typing import Any

from msgspec import Struct

from qtop.masking import is_secret_name, mask_text

_KEPT = 74  # Of a longer text RQ keeps this many characters, and puts "..." in place of the end quote.
_CALL = re.compile(r"([\w.<>]+)\((.*)\)", re.DOTALL)
_PLAIN_ARGUMENT = re.compile(
    r"""(?:(?P<name>\w+)=)?
    (?: '(?P<text>[^'\\]{0,73})'
      | '(?P<cut>[^'\\]{74}\.\.\.)
      | (?P<constant>-?[0-9]{1,18}(?:\.[0-9]+)?|True|False|None)
    )(?:,\ |\Z)""",
    re.VERBOSE,
)
_CONSTANTS = {"True": True, "False": False, "None": None}


class Call(Struct):
    task: str
    args: list[Any]
    kwargs: dict[str, Any]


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
    while argument := _PLAIN_ARGUMENT.match(spelled, position):
        name, text, cut, constant = argument.groups()
        value = _constant(constant) if constant else cut or text
        if name:
            kwargs[name] = value
        else:
            args.append(value)
        position = argument.end()
    if rest := spelled[position:]:
        args.append(rest)
    return Call(task, args, kwargs)


def with_whole_secrets(kwargs: dict[str, Any], traceback: str) -> dict[str, Any]:
    """Completes each secret that RQ cut short and the traceback repeats, so that it is masked there too."""
    cut = {name: value for name, value in kwargs.items() if is_secret_name(name) and len(str(value)) > _KEPT}
    return kwargs | {
        name: echo[0]
        for name, value in cut.items()
        if (echo := re.search(re.escape(value[:_KEPT]) + r"""[^\s'"]*""", traceback))
    }


def _constant(spelled: str) -> float | None:
    if spelled in _CONSTANTS:
        return _CONSTANTS[spelled]
    return float(spelled) if "." in spelled else int(spelled)
