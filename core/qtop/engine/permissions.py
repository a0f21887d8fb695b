"""Whose settings a worker may act on, and whose commands it may run."""

import grp
import os
import pwd
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from qtop.config import CommandTask
from qtop.errors import Refused
from qtop.targets import Target


def other_owner(target: Target) -> str | None:
    """The store's owner, if this process is neither that user nor root."""
    with suppress(OSError):
        if target.kind == "sqlite" and os.geteuid() not in (0, owner := Path(target.address).stat().st_uid):
            return _user_name(owner)
    return None


def may_run(task: CommandTask, target: Target) -> bool:
    """A command is meant to run as its `user`, or else as the store's owner. As another it would fail."""
    if task.user is None:
        return other_owner(target) is None
    return os.geteuid() == 0 or task.user == _user_name(os.geteuid())


def _user_name(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return f"user {uid}"


def refuse_exposed_settings(files: Iterable[Path]) -> None:
    """Whoever can write the settings can run commands as this user."""
    for file in files:
        refuse_exposed_file(file, file.stat())


def refuse_exposed_file(file: Path, own: os.stat_result, user: str | None = None) -> None:
    """`user` is the only one that the file affects, and so may own it."""
    owners = {0, os.geteuid()}
    # Not a folder alone: its owner could link to a file that only root may read.
    if user == _user_name(own.st_uid):
        owners.add(own.st_uid)
    for path in dict.fromkeys((file, file.parent, file.resolve().parent)):
        status = own if path is file else path.stat()
        if status.st_uid not in owners:
            remedy = (
                f"chown {user} {file}"
                if user == _user_name(status.st_uid)
                else f"chown {os.geteuid()} {path}"
            )
        elif _others_can_write(status):
            remedy = f"chmod go-w {path}"
        else:
            continue
        raise Refused(f"Other users can change {file}, and so run commands as this one. Run: {remedy}")


def _others_can_write(status: os.stat_result) -> bool:
    if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX:
        return False
    return bool(
        status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_own_group(status))
    )


def _is_own_group(status: os.stat_result) -> bool:
    """Many systems give each user a group of one, and a umask that lets it write."""
    with suppress(KeyError):
        group = grp.getgrgid(status.st_gid)
        return group.gr_name == pwd.getpwuid(status.st_uid).pw_name and not group.gr_mem
    return False
