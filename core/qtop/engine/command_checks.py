"""Finds commands that would fail if they ran now, so that `qtop tasks` can warn of them."""

import os
import pwd
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from qtop.config import CommandTask, Settings
from qtop.engine.permissions import may_run
from qtop.engine.requests import parse_request, unknown_task
from qtop.errors import QtopError
from qtop.targets import Target

_SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "2>&1"}


def command_problems(settings: Settings, target: Target, known_tasks: Collection[str]) -> list[str]:
    """Only warnings, since a deploy or an earlier job may yet put them right."""
    problems = []
    for name, task in settings.tasks.items():
        following = [parse_request(line).task for line in (*task.on_success, *task.on_failure)]
        found = [
            f"follow-up: {unknown_task(each, list(known_tasks))}"
            for each in following
            if each not in known_tasks
        ]
        found += _problems(task) if may_run(task, target) else ()
        problems += [f"Task '{name}': {each}" for each in found]
    return problems


def _problems(task: CommandTask) -> Iterator[str]:
    environment, folder = dict(os.environ), task.cwd
    try:
        home = task.user and pwd.getpwnam(task.user).pw_dir
        folder = folder or home
    except KeyError:
        yield f"there is no user named '{task.user}'."
    if task.cwd and not os.access(task.cwd, os.X_OK):
        yield f"cannot enter its cwd, {task.cwd}."
    if task.env_file:
        from qtop.engine.env_file import read_env_file

        try:
            environment |= read_env_file(Path(task.env_file), task.user, environment | task.env)
        except QtopError as error:
            yield str(error)
    program = task.command[0]
    sought = Path(folder or "", program).absolute() if "/" in program else program
    if not shutil.which(sought, path=(environment | task.env).get("PATH")):
        hint = " Give each word as an item of its own." if " " in program else ""
        yield f"there is no program '{program}'.{hint}"
    if operators := _SHELL_OPERATORS.intersection(task.command):
        yield f'\'{min(operators)}\' is a plain argument. For a shell, write ["sh", "-c", "..."].'
