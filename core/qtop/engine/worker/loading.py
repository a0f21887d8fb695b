"""Gathers the tasks that a worker can run."""

import functools
import os
import time
from collections.abc import Callable
from typing import Any

from qtop.durations import parse_duration
from qtop.engine.api import Engine, Inherited, Task
from qtop.engine.calling import Wait, callable_for, is_async
from qtop.engine.follow_ups import check_follow_ups
from qtop.engine.ipc import JobEnded, Loaded, Setup
from qtop.engine.permissions import may_run
from qtop.engine.shared_memory import SharedMemory
from qtop.engine.tasks import builtin_specs, command_specs
from qtop.engine.worker.app_import import as_loaded, imported_engine
from qtop.errors import BadInput
from qtop.stores.records import JobOptions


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
            engine = imported_engine(app)
            if setup.overrides_app:
                engine.close()
                engine.target = target
            target, queues = engine.target, sorted(engine.queues)
            self._python_tasks = engine.tasks_by_any_name
            if shared_names := self._python_tasks.keys() & commands.keys():
                raise BadInput(
                    f"'{min(shared_names)}' is both a task in {app} and a command in the settings."
                )
            specs |= {name: as_loaded(task.published, app) for name, task in engine.tasks.items()}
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


def _sleep(seconds: object) -> None:
    """In short steps, since a thread can be interrupted only between them."""
    until = time.monotonic() + parse_duration(seconds)
    while (left_s := until - time.monotonic()) > 0:
        time.sleep(min(left_s, 0.1))
