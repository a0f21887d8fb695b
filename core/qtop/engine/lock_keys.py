"""Locks such as "customer:{customer_id}", which a job's arguments fill in."""

import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import msgspec

from qtop.config.types import LONGEST_NAME
from qtop.errors import BadInput, suggestion
from qtop.stores.records import TaskSpec

_FIELD = re.compile(r"\{([^{}]*)\}")


def lock_fields(task: str, lock: str | None, parameters: Sequence[str]) -> list[str]:
    """The parameters that it names. A number stands for the argument in that place, from 0."""
    fields = [found.partition(".")[0] for found in _FIELD.findall(lock or "")]
    for field in fields:
        if not field or not (field in parameters or field.isdecimal()):
            hint = suggestion(field, parameters) or " Name one in the braces, or give its place, as in {0}."
            raise BadInput(f"Task '{task}': lock: it has no argument named '{field}'.{hint}")
    return fields


def lock_key(spec: TaskSpec, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """From arguments in their JSON form, so that a request by name gives the same key."""
    values = {**spec.lock_defaults, **dict(zip(names, args, strict=False)), **kwargs}

    def filled(found: re.Match[str]) -> str:
        first, *path = found[1].split(".")
        try:
            if first.isdecimal():
                value = args[int(first)] if int(first) < len(args) else values[names[int(first)]]
            else:
                value = values[first]
            for field in path:
                value = value[field]
        except (LookupError, TypeError):
            raise BadInput(
                f"The lock of '{spec.options.task}' needs '{found[1]}', which was not given."
            ) from None
        return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()

    key = _FIELD.sub(filled, spec.options.lock or "")
    if len(key) <= LONGEST_NAME and key.isprintable() and key:
        return key
    return f"#{blake2b(key.encode(errors='surrogatepass'), digest_size=16).hexdigest()}"


def cron_lock_key(spec: TaskSpec) -> str | None:
    """A schedule gives no arguments, so only defaults can fill it in."""
    return lock_key(spec, spec.options.params, [], {}) if spec.options.lock_by_argument else None
