"""Ends a call that waits too long, by shutting its socket down from another thread."""

import os
import socket
import threading
import time
from contextlib import suppress

_CHECK_EVERY_S = 0.5
_IDLE_CHECKS_BEFORE_LEAVING = 20


class Deadline:
    def __init__(self, descriptor: int, seconds: float) -> None:
        self.descriptor, self.at, self.has_passed = descriptor, time.monotonic() + seconds, False


_pending: set[Deadline] = set()
_mutex = threading.Lock()
_watcher: threading.Thread | None = None


def start(descriptor: int, seconds: float) -> Deadline:
    global _watcher
    deadline = Deadline(descriptor, seconds)
    with _mutex:
        _pending.add(deadline)
        if _watcher is None:
            _watcher = threading.Thread(target=_watch, name="qtop-postgres-deadlines", daemon=True)
            _watcher.start()
    return deadline


def cancel(deadline: Deadline) -> None:
    with _mutex:
        _pending.discard(deadline)


def _watch() -> None:
    global _watcher
    idle_checks, never = 0, threading.Event()
    while True:
        never.wait(_CHECK_EVERY_S)
        with _mutex:
            idle_checks = 0 if _pending else idle_checks + 1
            if idle_checks > _IDLE_CHECKS_BEFORE_LEAVING:
                _watcher = None
                return
            for deadline in [each for each in _pending if each.at < time.monotonic()]:
                _pending.remove(deadline)
                deadline.has_passed = True
                with suppress(OSError), socket.socket(fileno=os.dup(deadline.descriptor)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)


def _forget_after_fork() -> None:
    global _mutex, _watcher
    _mutex, _watcher = threading.Lock(), None
    _pending.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
