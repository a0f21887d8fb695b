"""Undoes what a job does to its process, so that later jobs start as the first one did."""

import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextvars import Context, copy_context
from pathlib import Path

_SIGNALS = (signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE)
_CHANGES = frozenset(("os.chdir", "os.putenv", "os.unsetenv"))
_SPAWNS = frozenset(
    ("subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "_posixsubprocess.fork_exec")
)
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)


class ProcessState:
    """As it is once the app has loaded."""

    def __init__(self) -> None:
        self._stdout, self._stderr, self._stdin = sys.stdout, sys.stderr, sys.stdin
        self._folder = Path.cwd()
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._environment = dict(os.environb)
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._has_timer = any(signal.getitimer(signal.ITIMER_REAL))
        self._recursion_limit, self._socket_timeout = sys.getrecursionlimit(), socket.getdefaulttimeout()
        self._identity, self._limits = _identity(), _soft_limits()
        # An audit hook notes these changes, which is much cheaper than looking after each job.
        self._has_changed = False
        self._earlier_processes: set[int] | None = None  # Listed as a job first starts one.
        self._first_children = _multiprocessing_children()
        self.new_context = _context_copier()
        self.watches_processes = False
        self.on_spawn: Callable[[], None] | None = None
        sys.addaudithook(self._on_audit_event)

    def has_new_processes(self) -> bool:
        """Whether the job has left any running. Ask before restoring."""
        if _multiprocessing_children() - self._first_children:
            return True
        return self._earlier_processes is not None and not own_processes() <= self._earlier_processes

    def restore_quickly(self) -> bool:
        """After every job, so it must cost far less than a microsecond. False if it cannot be restored."""
        sys.stdout, sys.stderr, sys.stdin = self._stdout, self._stderr, self._stdin
        os.umask(self._umask)
        if not self._has_changed:
            return True
        # New variables stay: a module that a job imports sets them once, for all later jobs.
        os.environb.update(self._environment)
        time.tzset()
        try:
            os.chdir(self._folder)
        except OSError:
            return False
        self._has_changed, self._earlier_processes = False, None
        return True

    def restore_fully(self) -> bool:
        """After every batch, and every failure. False if it cannot be restored."""
        for number, handler in self._handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)
        if not self._has_timer:
            signal.alarm(0)
        sys.setrecursionlimit(self._recursion_limit)
        socket.setdefaulttimeout(self._socket_timeout)
        has_room = all(now >= before for now, before in zip(_soft_limits(), self._limits, strict=True))
        return self.restore_quickly() and has_room and _identity() == self._identity

    def _on_audit_event(self, event: str, _: object) -> None:
        if event in _CHANGES:
            self._has_changed = True
        elif event in _SPAWNS and self.on_spawn:
            self.on_spawn()
        elif event in _SPAWNS and self.watches_processes and self._earlier_processes is None:
            self._has_changed, self._earlier_processes = True, own_processes()


def own_processes() -> set[int]:
    from qtop.engine.processes import processes_in

    return set(processes_in([os.getsid(0)]))


def _multiprocessing_children() -> set[int]:
    """Before Python 3.14, most ways to start these raise no audit event."""
    module = sys.modules.get("multiprocessing")
    return {child.pid for child in module.active_children()} if module else set()


def _context_copier() -> Callable[[], Context]:
    """For each job to have its own context variables. Decimal's is changed in place, so it is copied too."""
    decimal = sys.modules.get("decimal")
    if not decimal or not any(isinstance(each, decimal.Context) for each in copy_context().values()):
        return copy_context

    def copy_with_decimal() -> Context:
        context = copy_context()
        context.run(decimal.setcontext, decimal.getcontext().copy())
        return context

    return copy_with_decimal


def _identity() -> list[int] | None:
    """Who the process is, and which files its standard descriptors lead to."""
    try:
        return [os.geteuid(), os.getegid(), *(os.fstat(descriptor).st_ino for descriptor in (0, 1, 2))]
    except OSError:
        return None


def _soft_limits() -> list[float]:
    limits = (resource.getrlimit(each)[0] for each in _LIMITS)
    return [float("inf") if limit == resource.RLIM_INFINITY else limit for limit in limits]
