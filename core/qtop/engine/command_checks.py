"""Finds commands that would go wrong if they ran now, so that `qtop tasks` can warn of them."""

import os
import pwd
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from qtop.config import CommandTask, Settings
from qtop.engine.permissions import may_run
from qtop.engine.requests import parse_request, unknown_task
from qtop.errors import QtopError
from qtop.targets import Target

_SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "2>&1"}
_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "zsh"}
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""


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
        found += _crontab_habits(task.command)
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


def _crontab_habits(command: list[str]) -> Iterator[str]:
    if operators := _SHELL_OPERATORS.intersection(command):
        yield f'\'{min(operators)}\' is a plain argument. For a shell, write ["sh", "-c", "..."].'
    if any("\\%" in word for word in command):
        yield "only a crontab needs '\\%'. Here the backslash may be passed on, so write '%'."
    if Path(command[0]).name not in _SHELLS:
        # One that is no file here may be meant for another host.
        if homes := [
            word for word in command[1:] if word[:2] == "~/" and os.access(Path.home() / word[2:], os.F_OK)
        ]:
            yield f"'~' is not expanded in an argument, so write '{homes[0]}' out in full."
    elif "pipefail" not in (line := " ".join(command)) and re.search(
        r"(?<![|>])\|(?!\|)", re.sub(_QUOTED, "", line)
    ):
        yield 'a failure before its last | goes unnoticed. Write ["bash", "-o", "pipefail", "-c", "..."].'
