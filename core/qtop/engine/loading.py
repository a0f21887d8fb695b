"""Gathers the tasks that a worker can run."""

import functools
import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtop.engine.api import Engine
from qtop.engine.commands import run_command
from qtop.engine.link import Hello, Setup
from qtop.engine.specs import builtin_specs, command_specs
from qtop.engine.trust import may_run
from qtop.errors import BadInput, suggestion
from qtop.text import parse_duration


def load_tasks(setup: Setup) -> tuple[Hello, dict[str, Callable[..., Any]]]:
    settings, target, folder = setup.settings, setup.target, Path.cwd()
    Engine.inherited = settings, target
    specs, commands = builtin_specs(settings), command_specs(settings)
    functions: dict[str, Callable[..., Any]] = {"sleep": lambda seconds: time.sleep(parse_duration(seconds))}
    if setup.app:
        engine = _imported_engine(setup.app)
        if setup.overrides_app:
            engine.close()
            engine.target = target
        target = engine.target
        for name, task in engine.tasks.items():
            if name in commands:
                raise BadInput(f"'{name}' is both a task in {setup.app} and a command in the settings.")
            specs[name], functions[name] = task.spec, task.function
    left_out = [name for name, command in settings.tasks.items() if not may_run(command, target)]
    for name in commands.keys() - left_out:
        specs[name] = commands[name]
        functions[name] = functools.partial(run_command, settings.tasks[name], specs[name], folder)
    return Hello([specs[name] for name in sorted(specs)], target, left_out), functions


def _imported_engine(app: str) -> Engine:
    place, _, name = app.partition(":")
    folder = Path.cwd()
    if place.endswith(".py") or "/" in place:
        folder, place = folder / Path(place).parent, Path(place).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise
        hint = " A store goes after --target." if app.endswith(".db") or name.startswith("//") else ""
        raise BadInput(f"No module named '{place}' in {folder} or on Python's path.{hint}") from None
    engines = {key: value for key, value in vars(module).items() if isinstance(value, Engine)}
    if not name and len(engines) == 1:
        return engines.popitem()[1]
    if name not in engines:
        hint = suggestion(name, engines) or f" Name it as {place}:ENGINE."
        raise BadInput(f"The module '{place}' has no Engine named '{name}'.{hint}")
    return engines[name]
