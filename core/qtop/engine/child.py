"""One worker process, as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from qtop.engine import link
from qtop.engine.assignment import Assignment, StopReason
from qtop.engine.link import CURRENT, HEADER_BYTES, INTERRUPT, Broken, Done, Finished, Hello, Setup

NEVER = float("inf")

_LOADING_LIMIT_S = 300
_CLEAN_UP_S = 1
_EXIT_LIMIT_S = 5
_decode = msgspec.msgpack.Decoder(link.FromWorker).decode


class Child:
    def __init__(self, name: str, setup: Setup, log_file: Path | None, lifetime: float) -> None:
        with ExitStack() as temporary:
            self.channel, theirs = socket.socketpair()
            temporary.enter_context(theirs)
            memory = temporary.enter_context(
                open(os.memfd_create("qtop"), "wb") if sys.platform == "linux" else tempfile.TemporaryFile()  # noqa: PTH123, SIM115
            )
            os.write(memory.fileno(), bytes(link.SHARED_BYTES))
            self._shared = link.shared_numbers(memory.fileno())
            log = temporary.enter_context(log_file.open("ab")) if log_file else None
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
        self.retire_at = self.born + lifetime
        self.kill_at = self.born + _LOADING_LIMIT_S
        self.frozen_at: float | None = None
        self.hello: Hello | None = None
        self.tasks: frozenset[str] = frozenset()
        self.fault: str | None = None  # Why it could not load, or why it was killed.
        self.has_been_offered_work = False
        self.is_leaving = False
        self.assignment: Assignment | None = None
        self.finished: Finished | None = None
        self.unsent = b""
        self.is_connected = True
        self._unread = bytearray()
        self.channel.setblocking(False)
        self._send(setup)

    @property
    def is_idle(self) -> bool:
        return self.hello is not None and not self.assignment and not self.is_leaving and not self.frozen_at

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
            self.unsent = b""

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
            self._signal_group(signal.SIGTERM)

    def kill(self, fault: str | None = None) -> None:
        self.is_leaving, self.kill_at, self.fault = True, NEVER, self.fault or fault
        self._signal_group(signal.SIGKILL)

    def exited(self, code: int) -> None:
        self._process.returncode = code
        self._signal_group(signal.SIGKILL)
        self.receive()

    def _handle(self, message: link.FromWorker) -> None:
        if isinstance(message, Done) and self.assignment:
            self.assignment.results[message.position] = message
        elif isinstance(message, Finished):
            self.finished = message
        elif isinstance(message, Hello):
            self.hello, self.tasks = message, frozenset(spec.options.task for spec in message.tasks)
            self.kill_at = self.kill_at if self.is_leaving else NEVER
        elif isinstance(message, Broken):
            self.fault = message.reason

    def _send(self, message: msgspec.Struct) -> None:
        self.unsent += link.framed(message)
        self.flush()

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
