"""Runs a command task, and ends whatever it leaves behind."""

import os
import pwd
import signal
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from qtop.causes import error_line
from qtop.config import CommandTask
from qtop.engine.arguments import checked_arguments
from qtop.engine.outcomes import exit_reason
from qtop.engine.processes import (
    CHECK_EVERY_S,
    SIGTERM_SPREAD_S,
    WORKER_VARIABLE,
    Termination,
    by_group,
    name_of,
)
from qtop.engine.shared_memory import STOP, SharedMemory
from qtop.engine.worker.command_pipes import CommandPipes
from qtop.engine.worker.errors import CommandFailed
from qtop.errors import BadInput, QtopError
from qtop.stores.records import TaskSpec
from qtop.terminal_text import rendered

_PASSED_TO_ANOTHER_USER = ("PATH", "LANG", "LC_", "TZ", "QTOP_TARGET", WORKER_VARIABLE)
# For a background process to finish, or to leave for a session of its own, once the command has exited.
_SETTLING_S = 5
_ENDED_BY_SIGTERM = (-signal.SIGTERM, 128 + signal.SIGTERM)


class CommandRunner:
    def __init__(
        self,
        shared: SharedMemory,
        got_sigterm: Callable[[], bool],
        on_env_file: Callable[[dict[str, str]], None],
    ) -> None:
        self._shared, self._got_sigterm, self._on_env_file = shared, got_sigterm, on_env_file
        self._slot = shared.slot(0)
        # Of the latest command.
        self.ended: list[str] = []  # The processes that it left running, which were then ended.
        self.exit_code: int | None = None
        # As they are before any job can change them.
        self._folder, self._environment = str(Path.cwd()), dict(os.environ)

    def run(self, task: CommandTask, spec: TaskSpec, *args: object) -> None:
        self.ended, self.exit_code = [], None
        with ExitStack() as stack:
            try:
                command = [*task.command, *checked_arguments(spec, list(args))]
                options = self._process_options(task)
                pipes = stack.enter_context(CommandPipes(self._slot))
                process = pipes.start(command, options)
            except QtopError as error:
                raise CommandFailed(str(error)) from None
            except OSError as error:
                step = (
                    f"enter {task.cwd}"
                    if task.cwd and error.filename == task.cwd
                    else f"run {task.command[0]}"
                )
                raise CommandFailed(f"Cannot {step}: {error.strerror}") from None
            while pipes.are_open and process.poll() is None:
                pipes.read(CHECK_EVERY_S)
            status = process.wait()
            self.exit_code = status if status >= 0 else 128 - status
            self._end_leftovers(pipes, spec.options.kill_after)
            if status in _ENDED_BY_SIGTERM:
                pipes.read_until(self._got_sigterm, SIGTERM_SPREAD_S)
            pipes.read_the_rest()
        if status:
            line = error_line(
                rendered(pipes.stderr.decode(errors="replace")), rendered(self._slot.latest_output())
            )
            raise CommandFailed(exit_reason(status) + (line and f": {line}"))
        if self.ended:
            self._slot.add_lines(f"qtop ended what this left running: {', '.join(self.ended)}\n")

    def _end_leftovers(self, pipes: CommandPipes, kill_after: float) -> None:
        own = os.getpid()  # Also the number of this worker's session and process group.

        def names() -> list[str]:
            return [name_of(each) for group in by_group([own], spared_group=own).values() for each in group]

        def are_gone() -> bool:
            return not names()

        if pipes.read_until(are_gone, _SETTLING_S):
            return
        # They have had their SIGTERM, and a second one would cut their clean-up short.
        if self._got_sigterm() and pipes.read_until(are_gone, kill_after):
            return
        if not self._shared.numbers[STOP]:
            self.ended = names()
            pipes.read_until(Termination(own, kill_after, spared_group=own).is_complete, float("inf"))

    def _process_options(self, task: CommandTask) -> dict[str, Any]:
        options: dict[str, Any] = {"cwd": self._folder, "env": self._environment} | self._as_user(task.user)
        if task.cwd:
            options |= {"cwd": task.cwd, "env": options["env"] | {"PWD": task.cwd}}
        from_file = {}
        if task.env_file:
            from qtop.engine.env_file import read_env_file

            from_file = read_env_file(Path(task.env_file), task.user, options["env"] | task.env)
            self._on_env_file(from_file)
        return options | {"env": options["env"] | from_file | task.env}

    def _as_user(self, user: str | None) -> dict[str, Any]:
        if user is None:
            return {}
        try:
            account = pwd.getpwnam(user)
        except KeyError:
            raise BadInput(f"There is no user named '{user}'.") from None
        if account.pw_uid == os.geteuid():
            return {}
        passed = {
            name: value
            for name, value in self._environment.items()
            if name.startswith(_PASSED_TO_ANOTHER_USER)
        }
        return {
            "user": account.pw_uid,
            "group": account.pw_gid,
            "extra_groups": os.getgrouplist(user, account.pw_gid),
            # The shell is cron's: a service account's own usually refuses to run anything.
            "env": passed | {"HOME": account.pw_dir, "USER": user, "LOGNAME": user, "SHELL": "/bin/sh"},
            "cwd": account.pw_dir if Path(account.pw_dir).is_dir() else "/",
        }
