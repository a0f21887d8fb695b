"""What tasks there are."""

import re
import unicodedata
from collections.abc import Mapping

from msgspec.structs import replace

from qtop.config import CommandTask, Settings
from qtop.config.task_options import TaskDefaults, TaskOptions, checked_options
from qtop.config.types import checked_name
from qtop.engine.follow_ups import check_follow_ups
from qtop.engine.lock_keys import lock_fields
from qtop.errors import BadInput
from qtop.masking import MaskedCall
from qtop.stores.records import JobOptions, TaskKind, TaskSpec


def options_for(task: str, kind: TaskKind, defaults: TaskDefaults, given: Mapping[str, object]) -> JobOptions:
    checked_name(task, "task")
    try:
        return JobOptions(task=task, kind=kind, **checked_options(given, defaults))
    except BadInput as error:
        raise type(error)(f"Task '{task}': {error}") from None


def builtin_specs(settings: Settings) -> dict[str, TaskSpec]:
    return {
        "sleep": TaskSpec(options_for("sleep", "builtin", settings.engine, {}), least_args=1, most_args=1)
    }


def command_specs(settings: Settings) -> dict[str, TaskSpec]:
    try:
        _refuse_lookalike_locks([task.lock for task in settings.tasks.values() if task.lock])
        specs = {name: _command_spec(name, task) for name, task in settings.tasks.items()}
        check_follow_ups(specs, are_all_known=False)
        return specs
    except BadInput as error:
        raise BadInput(f"{', '.join(map(str, settings.files))}: {error}") from None


def known_tasks(published: dict[str, TaskSpec], settings: Settings) -> dict[str, TaskSpec]:
    """This host's settings come first: they may be newer than what a supervisor has published."""
    return builtin_specs(settings) | published | command_specs(settings)


def _command_spec(name: str, task: CommandTask) -> TaskSpec:
    rule = task.args if isinstance(task.args, bool) else tuple(task.args)
    for pattern in () if isinstance(rule, bool) else rule:
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadInput(
                f"Task '{name}': args: '{pattern}' is not a regular expression: {error}."
            ) from None
    if task.cron and ((not isinstance(rule, bool) and rule) or "{" in (task.lock or "")):
        raise BadInput(f"Task '{name}': cron gives no arguments, and its args or lock demands some.")
    given = {option: getattr(task, option) for option in TaskOptions.__struct_fields__}
    names = _argument_names(task)
    by_argument = bool(lock_fields(name, task.lock, names))
    options = replace(options_for(name, "command", task, given), params=names, lock_by_argument=by_argument)
    return TaskSpec(options, rule)


def _argument_names(task: CommandTask) -> tuple[str, ...]:
    """For masking, since readers never see the command: a pattern's group name, or what it implies."""
    patterns = [] if isinstance(task.args, bool) else task.args
    names = [next(iter(re.compile(pattern).groupindex), "") for pattern in patterns] or [""]
    sample = "Xq7-probe-4Zr"
    if task.args and MaskedCall([*task.command, sample], {}).args[-1] != sample:
        names[0] = "password"
    return tuple(names) if any(names) else ()


def _refuse_lookalike_locks(locks: list[str]) -> None:
    """They would be two locks, and tasks that were meant to take turns would overlap."""
    spellings: dict[str, str] = {}
    for lock in locks:
        other = spellings.setdefault(unicodedata.normalize("NFKC", lock).casefold().strip(" ."), lock)
        if other != lock:
            raise BadInput(
                f"The settings have the locks '{other}' and '{lock}'. If they are one, spell them alike."
            )
