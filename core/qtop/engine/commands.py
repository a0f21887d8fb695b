"""Runs a command task. Its processes stay in the worker's group, which the supervisor can end as one."""

import os
import pwd
import re
import select
import signal
import subprocess
from pathlib import Path
from typing import Any

from qtop.config import CommandTask
from qtop.engine.outcomes import KEPT_OUTPUT, CommandFailed, kept_output
from qtop.engine.specs import checked_arguments
from qtop.errors import BadInput
from qtop.stores.records import TaskSpec

_PASSED_TO_ANOTHER_USER = ("PATH", "LANG", "LC_", "TZ", "QTOP_TARGET")
_COLOUR_CODE = r"\x1b\[[0-9;]*m"
_TAIL_BYTES = 8 * KEPT_OUTPUT


class CommandOutput(str):
    """Tells the worker that this result is to be kept."""


def run_command(task: CommandTask, spec: TaskSpec, folder: Path, *args: object) -> CommandOutput:
    try:
        command = [*task.command, *checked_arguments(spec, list(args))]
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **{"cwd": folder, **_as(task.user)},
        )
    except BadInput as error:
        raise CommandFailed(str(error), "") from None
    except OSError as error:
        raise CommandFailed(f"Cannot run {task.command[0]}: {error.strerror}", "") from None
    with process:
        output = re.sub(_COLOUR_CODE, "", _tail(process).decode(errors="replace"))
    if process.returncode:
        last_line = output.strip().rpartition("\n")[2]
        raise CommandFailed(exit_reason(process.returncode) + (last_line and f": {last_line}"), output)
    return CommandOutput(kept_output(output))


def exit_reason(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    return f"killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


def _as(user: str | None) -> dict[str, Any]:
    if user is None:
        return {}
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise BadInput(f"There is no user named '{user}'.") from None
    if account.pw_uid == os.geteuid():
        return {}
    environment = {
        name: value for name, value in os.environ.items() if name.startswith(_PASSED_TO_ANOTHER_USER)
    }
    return {
        "user": account.pw_uid,
        "group": account.pw_gid,
        "extra_groups": os.getgrouplist(user, account.pw_gid),
        "env": environment
        | {"HOME": account.pw_dir, "USER": user, "LOGNAME": user, "SHELL": account.pw_shell},
        "cwd": account.pw_dir if Path(account.pw_dir).is_dir() else "/",
    }


def _tail(process: subprocess.Popen[bytes]) -> bytes:
    """Reads until the command exits, not until the pipe closes: a daemon of its own may hold that open."""
    assert process.stdout
    pipe, tail = process.stdout.fileno(), b""
    while True:
        has_exited = process.poll() is not None
        if select.select([pipe], [], [], 0 if has_exited else 0.1)[0]:
            chunk = os.read(pipe, 1024 * 1024)
            tail = (tail + chunk)[-_TAIL_BYTES:]
            has_exited |= not chunk
        if has_exited:
            return tail
