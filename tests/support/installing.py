"""Other people's programs, installed once into a folder that git ignores."""

import fcntl
import subprocess
from hashlib import sha256
from pathlib import Path

from tests.support import missing

_FOLDER = Path(__file__).with_name(".installed")


def installed(name, command, files=None):
    """A folder in which `command` has succeeded, beside these files. A changed recipe gets a new one."""
    folder = _FOLDER / f"{name}-{sha256(repr((command, files)).encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            for filename, text in (files or {}).items():
                (folder / filename).write_text(text)
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if result.returncode:
                missing(f"cannot install {name}: {result.stderr[-500:]}")
            (folder / "done").touch()
    return folder
