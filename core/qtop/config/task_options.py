"""The options of a task. Command tasks, Python tasks and stored jobs all take theirs from here."""

import functools
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, TypedDict, get_args

import msgspec
from msgspec import Meta, Struct

from qtop.config.types import Count, Cron, Duration, Name, Period, Rate, Requests, Timezone, checked_name
from qtop.durations import parse_duration, parse_rate
from qtop.errors import BadInput, suggestion


class TaskDefaults(Struct, frozen=True, kw_only=True):
    """The options that `[engine]` sets for every task that does not set its own."""

    timeout: Period = 1800
    retries: Count = 3
    retry_delay: Duration = 300
    kill_after: Duration = 10


class TaskOptions(TaskDefaults, frozen=True, kw_only=True):
    """Stored with each job, so a new option needs a default that leaves older jobs as they were."""

    queue: Name = "default"
    warn_after: Duration | None = None  # None: half the timeout.
    priority: Annotated[int, Meta(ge=-1_000_000, le=1_000_000)] = 0
    coalesce: bool = False
    debounce: Duration = 0
    lock: Name | None = None
    keep: Duration | None = None  # None: `engine.keep_processed`.
    backoff: Annotated[float, Meta(ge=1, le=100)] = 1
    max_retry_delay: Duration | None = None
    rate: Rate | None = None
    cron: Cron | None = None
    timezone: Timezone | None = None  # None: the supervisor's.
    expires: Period | None = None
    on_success: Requests = ()
    on_failure: Requests = ()


class TaskKeywords(TypedDict, total=False):
    """Only for type checkers: how `engine.task` spells `TaskOptions`. None takes the default."""

    timeout: float | str | timedelta | None
    retries: int | None
    retry_delay: float | str | timedelta | None
    kill_after: float | str | timedelta | None
    queue: str
    warn_after: float | str | timedelta | None
    priority: int
    coalesce: bool
    debounce: float | str | timedelta
    lock: str | None
    keep: float | str | timedelta | None
    backoff: float
    max_retry_delay: float | str | timedelta | None
    rate: str | None
    cron: str | None
    timezone: str | None
    expires: float | str | timedelta | None
    on_success: Sequence[str]
    on_failure: Sequence[str]


def checked_options(given: Mapping[str, object], defaults: TaskDefaults) -> dict[str, Any]:
    """The fields of a `TaskOptions`, from options as a person gave them."""
    options = {name: getattr(defaults, name) for name in TaskDefaults.__struct_fields__}
    for name, value in given.items():
        if name not in _kinds():
            raise BadInput(f"unknown option '{name}'.{suggestion(name, _kinds())}")
        if value is not None:
            options[name] = checked_option(name, value)
    if options.get("debounce") and not options.setdefault("coalesce", True):
        raise BadInput("debounce gathers requests by coalescing them, so coalesce cannot be off.")
    if "cron" in options and not options.setdefault("coalesce", True):
        raise BadInput("cron keeps its runs apart by coalescing them, so coalesce cannot be off.")
    if "timezone" in options and "cron" not in options:
        raise BadInput("timezone applies only to cron, which is not set.")
    return options


@functools.cache
def _kinds() -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(TaskOptions)}


def checked_option(name: str, value: object) -> Any:
    meta = _meta_of(kind := _kinds()[name])
    if meta.description == "name":
        return checked_name(value, name)
    try:
        return msgspec.convert(_respelled(value, meta.description), kind)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    except msgspec.ValidationError as error:
        if meta.le is not None:
            number = "number" if get_args(kind)[0] is float else "whole number"
            raise BadInput(f"{name} must be a {number} from {meta.ge:,} to {meta.le:,}.") from None
        raise BadInput(f"{name}: {str(error).replace('`', '')}.") from None


def _respelled(value: object, form: str | None) -> object:
    if form == "duration":
        return parse_duration(value)
    if form == "rate":
        parse_rate(value)
    if form == "requests" and isinstance(value, str):
        return (value,)
    if form in ("cron", "timezone") and isinstance(value, str):
        from qtop.cron import checked_cron, checked_timezone  # Here, since most programs have no schedule.

        return checked_cron(value) if form == "cron" else checked_timezone(value)
    return value


def _meta_of(kind: Any) -> Meta:
    """Of `Annotated[T, meta]`, also where that is optional."""
    parts = get_args(kind)
    if not parts:
        return Meta()
    return parts[1] if isinstance(parts[1], Meta) else _meta_of(parts[0])
