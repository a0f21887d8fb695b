"""One worker process, as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

import msgspec

from qtop.engine import link
from qtop.engine.assignment import Assignment, StopReason
from qtop.engine.link import CURRENT, HEADER_BYTES, INTERRUPT, Broken, Done, Finished, Hello, Setup
from qtop.engine.logs import open_log

NEVER = float("inf")

_LOADING_LIMIT_S = 300
_CLEAN_UP_S = 1
_EXIT_LIMIT_S = 5
_decode = msgspec.msgpack.Decoder(link.FromWorker).decode


class Child:
    def __init__(self, name: str, setup: Setup, log_file: str | None, lifetime: float) -> None:
        with ExitStack() as temporary:
            self.channel, theirs = socket.socketpair()
            temporary.enter_context(theirs)
            memory = temporary.enter_context(
                open(os.memfd_create("qtop"), "wb") if sys.platform == "linux" else tempfile.TemporaryFile()  # noqa: PTH123, SIM115
            )
            os.write(memory.fileno(), bytes(link.SHARED_BYTES))
            self._shared = link.shared_numbers(memory.fileno())
            log = temporary.enter_context(os.fdopen(open_log(log_file), "wb")) if log_file else None
            inherited = theirs.fileno(), memory.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "qtop.engine.worker", *map(str, inherited), name],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
                start_new_session=True,
                env={
                    key: value
                    for key, value in os.environ.items()
                    if key not in ("QTOP_TOKEN", "QTOP_TARGET")
                },
            )
        self.name, self.pid = name, self._process.pid
        self.id = f"{os.uname().nodename}:{self.pid}:{os.urandom(3).hex()}"
        self.born = time.monotonic()
        self.retire_at = NEVER  # Its lifetime starts once it has loaded, however long that takes.
        self._lifetime = lifetime
        self.kill_at = self.born + _LOADING_LIMIT_S
        self.frozen_at: float | None = None
        self.hello: Hello | None = None
        self.tasks: frozenset[str] = frozenset()
        self.fault: str | None = None  # Why it could not load, or why it was killed.
        self.has_been_offered_work = False
        self.is_leaving = False
        self.assignment: Assignment | None = None
        self.finished: Finished | None = None
        self.unsent = memoryview(b"")
        self.is_connected = True
        self._unread = bytearray()
        self.channel.setblocking(False)
        self._send(setup)

    @property
    def takes_work(self) -> bool:
        return self.hello is not None and self.is_connected and not self.is_leaving

    @property
    def is_idle(self) -> bool:
        return self.takes_work and not self.assignment and not self.frozen_at

    @property
    def current(self) -> int:
        """The running job's position, with every message about earlier ones read."""
        position = int(self._shared[CURRENT])
        self.receive()
        return position

    def leads(self, pid: int) -> bool:
        with suppress(OSError):
            return os.getpgid(pid) == self.pid
        return False

    def assign(self, assignment: Assignment) -> None:
        self._shared[CURRENT] = -1
        self.assignment, self.finished = assignment, None
        self._send(assignment.batch())

    def receive(self) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while chunk := self.channel.recv(65536):
                    self._unread += chunk
            self.is_connected = False
            self.kill_at = min(self.kill_at, time.monotonic() + _EXIT_LIMIT_S)
        while len(self._unread) >= (end := HEADER_BYTES + int.from_bytes(self._unread[:HEADER_BYTES])):
            self._handle(_decode(self._unread[HEADER_BYTES:end]))
            del self._unread[:end]

    def flush(self) -> None:
        """Never blocks: a frozen worker must not freeze its supervisor."""
        try:
            self.unsent = self.unsent[self.channel.send(self.unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent = memoryview(b"")

    def dismiss(self) -> None:
        """Let it exit in its own way. It must have no job."""
        self.is_leaving = True
        self.kill_at = time.monotonic() + (_EXIT_LIMIT_S if self.hello and not self.frozen_at else 0)
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def stop_job(self, reason: StopReason) -> None:
        """End the job with every process that it started, this one too, after a moment to clean up."""
        if self.assignment and not self.is_leaving:
            self.assignment.stop_reason = reason
            self.is_leaving, self.kill_at = True, time.monotonic() + _CLEAN_UP_S
            self._shared[INTERRUPT] = 1
            self.signal_group(signal.SIGTERM)

    def kill_as_overdue(self) -> None:
        if self.is_leaving:
            self.kill()
        else:
            self.kill("it stopped answering" if self.hello else "it never finished loading its tasks")

    def kill(self, fault: str | None = None) -> None:
        self.is_leaving, self.kill_at, self.fault = True, NEVER, self.fault or fault
        self.signal_group(signal.SIGKILL)

    def exited(self, code: int) -> None:
        self._process.returncode = code
        self.signal_group(signal.SIGKILL)
        self.receive()

    def _handle(self, message: link.FromWorker) -> None:
        if isinstance(message, Done) and self.assignment:
            self.assignment.results[message.position] = message
        elif isinstance(message, Finished):
            self.finished = message
        elif isinstance(message, Hello):
            self.retire_at = min(self.retire_at, time.monotonic() + self._lifetime)
            self.hello, self.tasks = message, frozenset(spec.options.task for spec in message.tasks)
            self.kill_at = NEVER if self.is_connected and not self.is_leaving else self.kill_at
        elif isinstance(message, Broken):
            self.fault = message.reason

    def _send(self, message: msgspec.Struct) -> None:
        self.unsent = memoryview(link.framed(message))  # A worker answers each before it gets the next.
        self.flush()

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
