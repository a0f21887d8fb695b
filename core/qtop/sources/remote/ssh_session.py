"""One ssh process with qtop at its other end."""

import contextlib
import itertools
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from queue import SimpleQueue

import httpx

from qtop.errors import QtopError, Unavailable
from qtop.sources.remote.frames import OpeningFrame, RequestFrame, ResponseFrame, decode_frame, encode_frame
from qtop.sources.remote.ssh_errors import explain_exit
from qtop.sources.support.http import LARGEST_REPLY
from qtop.targets import environment_without_token

_KEPT_STDERR_BYTES = 4096


class SshSession:
    """If this process dies, however it dies, the pipe closes and both ssh and the remote qtop exit."""

    def __init__(self, command: Sequence[str], host: str, opening: OpeningFrame) -> None:
        self.fault: QtopError | None = None  # Set when it has ended.
        self.needs_replacing = False  # It has ended, and no caller remains to be told why.
        self._host = host
        self._request_ids = itertools.count()
        self._responses: dict[int, ResponseFrame] = {}
        self._changed = threading.Condition()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()  # None closes stdin.
        self._has_responded = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `_read_responses`.
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env=environment_without_token(),
                start_new_session=True,  # Away from the terminal, and from its Ctrl-C and Ctrl-Z.
            )
        except OSError as error:
            self._stderr.close()
            raise Unavailable(f"Cannot run ssh: {error.strerror}. Install the OpenSSH client.") from None
        self._outbox.put(encode_frame(opening))
        for loop in (self._write_requests, self._read_responses):
            threading.Thread(target=loop, name="qtop-ssh", daemon=True).start()

    def request(self, method: str, path: str, body: bytes, timeout_s: float) -> ResponseFrame:
        request_id = next(self._request_ids)
        self._outbox.put(encode_frame(RequestFrame(request_id, method, path, body)))
        with self._changed:
            self._changed.wait_for(lambda: request_id in self._responses or self.fault, timeout_s)
            if request_id in self._responses:
                return self._responses.pop(request_id)
            self.needs_replacing = True
            if self.fault:
                raise self.fault.with_traceback(None)
        self.close()
        raise httpx.ReadTimeout("No answer over ssh.")

    def close(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # The group holds any ProxyCommand too.
            self._process.wait()
        self._outbox.put(None)  # A shared connection outlives our ssh, and ends when stdin closes.

    def _write_requests(self) -> None:
        """On a thread, because a write blocks for as long as the remote qtop does not read."""
        assert self._process.stdin
        # If ssh has gone, `_read_responses` says why.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            while frame := self._outbox.get():
                stdin.write(frame)
                stdin.flush()

    def _read_responses(self) -> None:
        assert self._process.stdout
        last_printed = b""  # A shell such as nologin gives its reason on stdout.
        with self._process.stdout as stdout:
            while line := stdout.readline(2 * LARGEST_REPLY):
                if response := decode_frame(line, ResponseFrame):
                    with self._changed:
                        self._responses[response.id], self._has_responded = response, True
                        self._changed.notify_all()
                else:
                    last_printed = line.strip() or last_printed
        self._outbox.put(None)
        status = self._process.wait()
        with self._stderr as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_STDERR_BYTES))
            stderr = file.read().decode(errors="replace")
        with self._changed:
            if self._has_responded:
                self.fault = Unavailable(f"The ssh connection to {self._host} dropped.")
                self.needs_replacing |= status == 0  # The remote qtop exits when it has long been idle.
            else:
                self.fault = explain_exit(self._host, status, stderr, last_printed.decode(errors="replace"))
            self._changed.notify_all()
