"""What producers and jobs write down outside the store, so that the store need not be believed."""

import fcntl
import functools
import os
import time
from contextlib import contextmanager
from pathlib import Path

ACKNOWLEDGED, STARTED, FINISHED, OVERLAPPED = "acknowledged", "started", "finished", "overlapped"
LED, FOLLOWED = "led", "followed"  # The ids of jobs that have a follow-up, and of those follow-ups.
# Opens the keys that are requested again and again. Every other key is requested once.
COALESCING = "coalescing-"


def write(journal, lines):
    """One append, so that writers do not mingle. Each line opens with a break, in case one was torn."""
    file = os.open(f"{journal}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, "".join(f"\n{' '.join(map(str, words))};" for words in lines).encode())
    os.close(file)


def read(folder, journal):
    path = folder / f"{journal}.log"
    lines = path.read_text().splitlines() if path.exists() else []
    return [line[:-1].split() for line in lines if line.endswith(";")]


def size(folder, journal):
    path = folder / f"{journal}.log"
    return path.stat().st_size if path.exists() else 0


def has_worked(folder, pid):
    return (folder / f"{pid}.worked").exists()


@functools.cache
def _sign_in():
    Path(f"{os.getpid()}.worked").touch()


@contextmanager
def witnessed(key):
    _sign_in()
    began = time.monotonic()
    write(STARTED, [[key]])
    yield
    write(FINISHED, [[key, began]])


@contextmanager
def alone(name):
    """The kernel frees the lock of a killed process, so only a true overlap finds it taken."""
    with Path(f"{name}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            write(OVERLAPPED, [[name]])
        try:
            yield
        finally:
            # Closing would not do: a program that a neighbouring job is just starting has the file open too.
            fcntl.flock(file, fcntl.LOCK_UN)
