"""Reads the plain data in a pickle from its opcodes. It imports, builds and calls nothing that one names."""

from pickletools import genops
from typing import Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_VALUES = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def plain_data(pickled: bytes) -> Any:
    """Tuples and sets become lists, a Counter its dict, and any other object None. It may hold itself."""
    try:
        return _read(pickled)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, MemoryError):
        return None


def _read(pickled: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def since(start: int) -> list[Any]:
        taken, stack[start:] = stack[start:], []
        return taken

    for opcode, argument, _ in genops(pickled):
        name = opcode.name
        if name in _VALUES:
            stack.append(argument)
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in ("EMPTY_DICT", "EMPTY_LIST", "EMPTY_SET"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in _TUPLES or name in ("TUPLE", "FROZENSET"):
            stack.append(since(len(stack) - _TUPLES[name] if name in _TUPLES else marks.pop()))
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            added = since(-1 if name == "APPEND" else marks.pop())
            if isinstance(stack[-1], list):
                stack[-1] += added
        elif name in ("SETITEM", "SETITEMS"):
            added = since(-2 if name == "SETITEM" else marks.pop())
            if isinstance(stack[-1], dict):
                stack[-1].update(
                    pair for pair in zip(added[::2], added[1::2], strict=True) if isinstance(pair[0], str)
                )
        elif name == "REDUCE":
            arguments = since(-2)[1]
            stack.append(arguments[0] if arguments and isinstance(arguments[0], dict) else None)
        elif name == "BUILD":
            stack.pop()
        elif name == "STOP":
            return stack.pop()
        elif name == "POP_MARK":
            since(marks.pop())
        else:
            since(len(stack) - len(opcode.stack_before))
            stack += [None] * len(opcode.stack_after)
    return None
