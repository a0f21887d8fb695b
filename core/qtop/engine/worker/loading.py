"""Gathers the tasks that a worker can run."""

import functools
import importlib
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from qtop.engine.api import Engine, Inherited, Task
from qtop.engine.calling import Wait, callable_for, is_async
from qtop.engine.follow_ups import check_follow_ups
from qtop.engine.functions import dotted_name
from qtop.engine.ipc import JobEnded, Loaded, Setup
from qtop.engine.permissions import may_run
from qtop.engine.shared_memory import SharedMemory
from qtop.engine.tasks import builtin_specs, command_specs
from qtop.errors import BadInput, QtopError, suggestion
from qtop.masking import ProcessSecrets, mask_text
from qtop.stores.records import JobOptions, TaskSpec
from qtop.text import clean, parse_duration

_LONGEST_REASON = 2000


class Tasks:
    def __init__(
        self,
        setup: Setup,
        shared: SharedMemory,
        got_sigterm: Callable[[], bool],
        on_env_file: Callable[[dict[str, str]], None],
    ) -> None:
        settings, target = setup.settings, setup.target
        Engine.inherited = Inherited(settings, target)
        specs, commands = builtin_specs(settings), command_specs(settings)
        self._python_tasks: dict[str, Task[..., Any]] = {}
        queues = []
        if app := settings.engine.app:
            engine = _imported_engine(app)
            if setup.overrides_app:
                engine.close()
                engine.target = target
            target, queues = engine.target, sorted(engine.queues)
            self._python_tasks = engine.tasks_by_any_name
            for name in self._python_tasks.keys() & commands.keys():
                raise BadInput(f"'{name}' is both a task in {app} and a command in the settings.")
            specs |= {name: _as_loaded(task.published, app) for name, task in engine.tasks.items()}
        check_follow_ups(specs | commands, are_all_known=True)
        os.environ["QTOP_TARGET"] = target.address_without_password
        left_out = [name for name, command in settings.tasks.items() if not may_run(command, target)]
        self._commands: dict[str, Callable[..., None]] = {}
        self._runner = None
        if runnable := commands.keys() - left_out:
            from qtop.engine.worker.commands import CommandRunner  # Here, because psutil is slow to import.

            runner = self._runner = CommandRunner(shared, got_sigterm, on_env_file)
            for name in runnable:
                specs[name] = commands[name]
                self._commands[name] = functools.partial(runner.run, settings.tasks[name], specs[name])
        async_tasks = [name for name, task in self._python_tasks.items() if is_async(task)]
        environment = [name + b"=" + value for name, value in os.environb.items()]
        self.loaded = Loaded(
            [specs[name] for name in sorted(specs)], target, queues, async_tasks, left_out, environment
        )

    def add_command_facts(self, options: JobOptions, outcome: JobEnded) -> None:
        """Of the job that has just run."""
        if self._runner and options.kind == "command":
            outcome.ended_leftovers, outcome.exit_code = self._runner.ended, self._runner.exit_code

    def function_for(self, options: JobOptions, wait: Wait) -> Callable[..., Any]:
        if options.kind == "python":
            return callable_for(self._python_tasks[options.task], options, wait)
        return self._commands[options.task] if options.kind == "command" else _sleep

    def package_of(self, options: JobOptions) -> str:
        task = self._python_tasks.get(options.task)
        return (getattr(task and task.function, "__module__", None) or "").partition(".")[0]

    def is_async(self, options: JobOptions) -> bool:
        return options.kind == "python" and is_async(self._python_tasks[options.task])


def load_failure(setup: Setup, error: BaseException) -> str:
    if isinstance(error, QtopError):
        return str(error)
    own_folders = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<")
    frames = [
        each
        for each in traceback.extract_tb(error.__traceback__)
        if not each.filename.startswith(own_folders)
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    reason = f"Cannot load {setup.settings.engine.app}: {type(error).__name__}: {error}{place}"
    return clean(mask_text(ProcessSecrets((), os.environ).mask(reason)), _LONGEST_REASON)


def _sleep(seconds: object) -> None:
    """In short steps, since a thread can be interrupted only between them."""
    until = time.monotonic() + parse_duration(seconds)
    while (left_s := until - time.monotonic()) > 0:
        time.sleep(min(left_s, 0.1))


def _is_path(module_name: str) -> bool:
    return module_name.endswith(".py") or "/" in module_name


def _as_loaded(spec: TaskSpec, app: str) -> TaskSpec:
    """A file that is given by its path may be within further packages for those who enqueue."""
    path, module = app.partition(":")[0], spec.options.module
    if _is_path(path) and module == dotted_name(Path(path).absolute()):
        return replace(spec, options=replace(spec.options, module=f".{module}"))
    return spec


def _imported_engine(app: str) -> Engine:
    module_name, _, name = app.partition(":")
    folders = [Path.cwd()]
    if _is_path(module_name):
        # With links resolved, so that all of this worker's imports come from one release.
        file = Path(module_name).parent.resolve() / Path(module_name).name
        module_name = dotted_name(file)
        depth = module_name.count(".") + (file.stem == "__init__")
        folders = list(dict.fromkeys((file.parents[depth], file.parent)))
    sys.path[:0] = map(str, folders)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        hint = " A store goes after --target." if app.endswith(".db") or name.startswith("//") else ""
        raise BadInput(
            f"No module named '{module_name}' in {folders[0]} or on Python's path.{hint}"
        ) from None
    engines = {key: value for key, value in vars(module).items() if isinstance(value, Engine)}
    if not name and len(engines) == 1:
        return engines.popitem()[1]
    if name not in engines:
        hint = suggestion(name, engines) or f" Name it as {module_name}:ENGINE."
        raise BadInput(f"The module '{module_name}' has no Engine named '{name}'.{hint}")
    return engines[name]
