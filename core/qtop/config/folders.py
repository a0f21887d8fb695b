"""Where this user's settings, store and state are kept."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from qtop.errors import Refused


def config_folder() -> Path:
    return _located(platformdirs.user_config_path)


def data_folder() -> Path:
    return _located(platformdirs.user_data_path)


def state_folder() -> Path:
    """It may not exist. Whatever writes there calls `writable_state_folder`."""
    return _located(platformdirs.user_state_path)


def writable_state_folder() -> Path:
    """The state folder, made if need be. A user with no home to write in gets a private temporary one."""
    with suppress(OSError):
        if (folder := state_folder()) != _NO_HOME:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    import tempfile

    try:
        folder = Path(tempfile.gettempdir(), f"qtop-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise Refused(f"Cannot make a state folder: {error.strerror}. Set XDG_STATE_HOME.") from None
    if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFDIR | 0o700:
        raise Refused(f"{folder} is not private to this user. Remove it, or set XDG_STATE_HOME.")
    return folder


# For a user id with no account and no HOME, as containers often have. Debian reserves the name for this.
_NO_HOME = Path("/nonexistent/qtop")


def _located(find: Callable[[str], Path]) -> Path:
    with suppress(RuntimeError):
        if (folder := find("qtop")).is_absolute():
            return folder
    return _NO_HOME
