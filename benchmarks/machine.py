"""What a table of figures was measured with."""

import os
import platform
import re
import shutil
import subprocess
import time
from importlib.metadata import version
from pathlib import Path

import apsw
import psutil

from benchmarks import peers


def description():
    ours = {"qtop": version("qtop-console"), "Python": platform.python_version()}
    ours |= {
        "SQLite": apsw.sqlite_lib_version(),
        "Textual": version("textual"),
        "psycopg": version("psycopg"),
    }
    servers = {"PostgreSQL": _version_of("psql"), "Redis": _version_of("redis-server")}
    versions = ", ".join(f"{name} {number}" for name, number in (ours | servers | peers.versions()).items())
    return (
        f"{time.strftime('%Y-%m-%d')}; {platform.system()} on {_processor()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; "
        f"load average {os.getloadavg()[0]:.1f} at the start.\n{versions}."
    )


def _processor():
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.+)", details.read_text())
    return named[1] if named else platform.machine()


def _version_of(program):
    if not shutil.which(program):
        return "(absent)"
    return re.search(r"\d+(\.\d+)+", subprocess.check_output([program, "--version"], text=True))[0]
