"""What tasks there are, with their options and the arguments that they take."""

import re
import unicodedata
from typing import Any, Literal, TypedDict, Unpack

import msgspec

from qtop.config import EngineSettings, Settings
from qtop.errors import BadInput, NotFound, TooLarge, suggestion
from qtop.stores.records import Options, TaskSpec
from qtop.text import cut, parse_duration, plural

LONGEST_NAME = 255
LONGEST_COMMAND_ARGUMENT = 65_536

_LARGEST_NUMBER = 1_000_000
_ARGUMENT_TYPES = {"int": int, "float": float, "bool": bool, "list": list, "dict": dict}


class TaskOptions(TypedDict, total=False):
    """A duration is seconds, or text such as "5m". None takes the default."""

    queue: str
    retries: int | None
    retry_delay: float | str | None
    timeout: float | str | None
    warn_after: float | str | None
    priority: int
    coalesce: bool
    debounce: float | str
    lock: str | None


def checked_name(name: object, kind: str, where: str = "") -> str:
    if not isinstance(name, str) or not name.strip() or re.search("[\0\ud800-\udfff]", name):
        raise BadInput(f"{where}{cut(repr(name), 60)} is not a {kind} name: it must be text, and not empty.")
    if len(name) > LONGEST_NAME:
        raise TooLarge(f"{where}The {kind} name '{cut(name, 30)}' is longer than {LONGEST_NAME} characters.")
    return name


def options_for(
    task: str,
    kind: Literal["python", "command", "builtin"],
    defaults: EngineSettings,
    params: tuple[str, ...] = (),
    **given: Unpack[TaskOptions],
) -> Options:
    def seconds(name: str, default: float) -> float:
        try:
            return float(default) if (value := given.get(name)) is None else parse_duration(value)
        except BadInput as error:
            raise BadInput(f"Task '{task}': {name}: {error}") from None

    def number(name: str, default: int, least: int) -> int:
        value = default if given.get(name) is None else given.get(name)
        if type(value) is not int or not least <= value <= _LARGEST_NUMBER:
            raise BadInput(
                f"Task '{task}': {name} must be a whole number from {least:,} to {_LARGEST_NUMBER:,}."
            )
        return value

    for unknown in given.keys() - TaskOptions.__annotations__.keys():
        raise BadInput(
            f"Task '{task}': unknown option '{unknown}'.{suggestion(unknown, TaskOptions.__annotations__)}"
        )
    timeout, debounce, lock = seconds("timeout", defaults.timeout), seconds("debounce", 0), given.get("lock")
    if not timeout:
        raise BadInput(f"Task '{task}': timeout must be more than 0.")
    if debounce and given.get("coalesce") is False:
        raise BadInput(
            f"Task '{task}': debounce gathers requests by coalescing them, so coalesce cannot be off."
        )
    return Options(
        task=checked_name(task, "task"),
        kind=kind,
        queue=checked_name(given.get("queue", "default"), "queue", f"Task '{task}': "),
        retries=number("retries", defaults.retries, 0),
        retry_delay=seconds("retry_delay", defaults.retry_delay),
        timeout=timeout,
        warn_after=seconds("warn_after", timeout / 2),
        priority=number("priority", 0, -_LARGEST_NUMBER),
        coalesce=bool(given.get("coalesce") or debounce),
        debounce=debounce,
        lock=None if lock is None else checked_name(lock, "lock", f"Task '{task}': "),
        params=params,
    )


def builtin_specs(settings: Settings) -> dict[str, TaskSpec]:
    return {"sleep": TaskSpec(options_for("sleep", "builtin", settings.engine), least_args=1, most_args=1)}


def command_specs(settings: Settings) -> dict[str, TaskSpec]:
    try:
        return _command_specs(settings)
    except BadInput as error:
        raise BadInput(f"{', '.join(map(str, settings.files))}: {error}") from None


def _command_specs(settings: Settings) -> dict[str, TaskSpec]:
    specs = {}
    for name, task in settings.tasks.items():
        given = {option: getattr(task, option) for option in TaskOptions.__annotations__}
        rule = task.args if isinstance(task.args, bool) else tuple(task.args)
        for pattern in () if isinstance(rule, bool) else rule:
            try:
                re.compile(pattern)
            except re.error as error:
                raise BadInput(
                    f"Task '{name}': args: '{pattern}' is not a regular expression: {error}."
                ) from None
        specs[name] = TaskSpec(options_for(name, "command", settings.engine, **given), rule)
    _refuse_lookalike_locks([task.lock for task in settings.tasks.values() if task.lock])
    return specs


def _refuse_lookalike_locks(locks: list[str]) -> None:
    """They would be two locks, and tasks that were meant to take turns would overlap."""
    spellings: dict[str, str] = {}
    for lock in locks:
        other = spellings.setdefault(unicodedata.normalize("NFKC", lock).casefold().strip(" ."), lock)
        if other != lock:
            raise BadInput(
                f"The settings have the locks '{other}' and '{lock}'. If they are one, spell them alike."
            )


def unknown_task(name: str, known: list[str]) -> NotFound:
    return NotFound(f"No known processor for '{cut(name, LONGEST_NAME)}'.{suggestion(name, known)}")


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
