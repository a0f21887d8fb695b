"""Finds values in another qtop's reply that have the right type, but that no view could show."""

from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import Struct

from qtop.durations import LONGEST_DURATION_S
from qtop.model import HistoryRow

_TIME_ENDINGS = "_at", "_since", "_until", "_timestamp"
_AS_THE_SYSTEM_GAVE = "id", "args", "kwargs", "result", "progress", "priority"
_LARGEST = 2**63


def invalid_field(values: Sequence[Any], name: str = "") -> str | None:
    """The first one's name. It goes through a list of records a field at a time, which is far quicker."""
    if not (values := [value for value in values if value is not None]) or name in _AS_THE_SYSTEM_GAVE:
        return None
    kinds, first = set(map(type, values)), values[0]
    if kinds <= {int, float}:
        return name if max(values) > _LARGEST or min(values) < -_LARGEST else None
    if kinds == {str} and f"_{name}".endswith(_TIME_ENDINGS):
        return None if _are_times(values) else name
    if kinds <= {list, tuple}:
        return invalid_field(list(chain.from_iterable(values)), name)
    if kinds == {dict}:
        return invalid_field(list(chain.from_iterable(map(dict.values, values))), name)
    if kinds == {HistoryRow} and not all(map(_fits_a_time_axis, values)):
        return "rows"
    fields = first.__struct_fields__ if isinstance(first, Struct) and len(kinds) == 1 else ()
    found = (invalid_field(list(map(attrgetter(field), values)), field) for field in fields)
    return next(filter(None, found), None)


def _fits_a_time_axis(row: HistoryRow) -> bool:
    return "1970" <= row.at < "9000" and 0 < row.span_s <= LONGEST_DURATION_S


def _are_times(texts: Sequence[str]) -> bool:
    try:
        return all(datetime.fromisoformat(text).tzinfo for text in set(texts))
    except ValueError:
        return False
