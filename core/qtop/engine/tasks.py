"""What tasks there are, and the jobs that requests for them by name become."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from qtop.config import CommandTask, Settings
from qtop.config.task_options import TaskDefaults, TaskOptions, checked_options
from qtop.config.types import LONGEST_NAME, checked_name
from qtop.engine import payloads
from qtop.engine.arguments import checked_arguments
from qtop.errors import BadInput, NotFound, suggestion
from qtop.masking import MaskedCall
from qtop.model import JobRequest
from qtop.stores.read.capacity import Capacity
from qtop.stores.records import JobOptions, NewJobs, TaskKind, TaskSpec
from qtop.text import cut, parse_delay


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
        return {name: _command_spec(name, task) for name, task in settings.tasks.items()}
    except BadInput as error:
        raise BadInput(f"{', '.join(map(str, settings.files))}: {error}") from None


def known_tasks(published: dict[str, TaskSpec], settings: Settings) -> dict[str, TaskSpec]:
    """This host's settings come first: they may be newer than what a supervisor has published."""
    return builtin_specs(settings) | published | command_specs(settings)


def new_jobs(requests: Sequence[JobRequest], specs: dict[str, TaskSpec]) -> list[NewJobs]:
    groups: list[NewJobs] = []
    for request in requests:
        if request.task not in specs:
            raise unknown_task(request.task, list(specs))
        spec = specs[request.task]
        options = spec.options
        if request.queue is not None:
            options = replace(options, queue=checked_name(request.queue, "queue"))
        delay_s = None if request.delay_s is None else parse_delay(request.delay_s)
        if not groups or (groups[-1].options, groups[-1].delay_s) != (options, delay_s):
            groups.append(NewJobs(options, [], delay_s))
        args = checked_arguments(spec, request.args)
        groups[-1].payloads.append(payloads.encode(request.task, args, sort=options.coalesce))
    return groups


def refuse_ambiguous(task: str, capacity: Capacity) -> None:
    if len(modules := capacity.modules_of(task)) > 1:
        raise BadInput(
            f"Workers have different functions named '{task}', in {' and '.join(sorted(modules))}. "
            "Give each its own name: @engine.task(name=...)."
        )


def unknown_task(name: str, known: list[str]) -> NotFound:
    return NotFound(f"No known processor for '{cut(name, LONGEST_NAME)}'.{suggestion(name, known)}")


def _command_spec(name: str, task: CommandTask) -> TaskSpec:
    rule = task.args if isinstance(task.args, bool) else tuple(task.args)
    for pattern in () if isinstance(rule, bool) else rule:
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadInput(
                f"Task '{name}': args: '{pattern}' is not a regular expression: {error}."
            ) from None
    given = {option: getattr(task, option) for option in TaskOptions.__struct_fields__}
    return TaskSpec(replace(options_for(name, "command", task, given), params=_argument_names(task)), rule)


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
