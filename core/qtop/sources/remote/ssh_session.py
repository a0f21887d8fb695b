"""One ssh process with qtop at its far end, and the reason when it ends."""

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

from qtop.errors import QtopError, Refused, Unavailable
from qtop.sources.remote.frames import Answer, Opening, Question, framed, unframed
from qtop.sources.support.http import LARGEST_REPLY
from qtop.text import clean

_SSH_FAILED = 255
_NO_SUCH_COMMAND = 127
_COMPLAINT_BYTES = 4096


class SshSession:
    """If this process dies, however it dies, the pipe closes and both ssh and the far end exit."""

    def __init__(self, command: Sequence[str], host: str, opening: Opening) -> None:
        self.fault: QtopError | None = None  # Set when it has ended.
        self.is_spent = False  # It has ended, and no caller remains to be told why.
        self._host = host
        self._numbers = itertools.count()
        self._answers: dict[int, Answer] = {}
        self._news = threading.Condition()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()  # None ends it.
        self._has_answered = False
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `_listen`.
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._complaints,
                env={name: value for name, value in os.environ.items() if name != "QTOP_TOKEN"},
                start_new_session=True,  # Away from the terminal, and from its Ctrl-C and Ctrl-Z.
            )
        except OSError as error:
            self._complaints.close()
            raise Unavailable(f"Cannot run ssh: {error.strerror}. Install the OpenSSH client.") from None
        self._outbox.put(framed(opening))
        for duty in (self._speak, self._listen):
            threading.Thread(target=duty, name="qtop-ssh", daemon=True).start()

    def ask(self, method: str, path: str, body: bytes, timeout_s: float) -> Answer:
        number = next(self._numbers)
        self._outbox.put(framed(Question(number, method, path, body)))
        with self._news:
            self._news.wait_for(lambda: number in self._answers or self.fault, timeout_s)
            if number in self._answers:
                return self._answers.pop(number)
            self.is_spent = True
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

    def _speak(self) -> None:
        """On a thread, because a write blocks for as long as the far end does not read."""
        assert self._process.stdin
        # If ssh has gone, `_listen` says why.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            while frame := self._outbox.get():
                stdin.write(frame)
                stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stdout:
            while line := stdout.readline(2 * LARGEST_REPLY):
                if answer := unframed(line, Answer):
                    with self._news:
                        self._answers[answer.id], self._has_answered = answer, True
                        self._news.notify_all()
        self._outbox.put(None)
        status = self._process.wait()
        with self._complaints as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _COMPLAINT_BYTES))
            complaints = file.read().decode(errors="replace")
        with self._news:
            self.fault = self._explain(status, complaints)
            self.is_spent |= status == 0 and self._has_answered  # The far end left for want of calls.
            self._news.notify_all()

    def _explain(self, status: int, complaints: str) -> QtopError:
        host = self._host
        last = clean(complaints.strip().rpartition("\n")[2].strip(), 300).rstrip(".")
        if self._has_answered:
            return Unavailable(f"The ssh connection to {host} dropped.")
        if status == _SSH_FAILED and "IDENTIFICATION HAS CHANGED" in complaints:
            return Refused(
                f"The host key of {host} has changed. Run ssh to it by hand, and heed its warning."
            )
        if status == _SSH_FAILED and "Host key verification failed" in last:
            return Refused(
                f"The host key of {host} is not known. Run ssh to it once by hand to check the key."
            )
        if status == _SSH_FAILED and (
            "Permission denied (" in last or "authentication failures" in complaints
        ):
            return Refused(
                f"{host} refused your ssh key. Check the user, and load the key with ssh-add: "
                "qtop cannot ask for a password or passphrase."
            )
        if status == _SSH_FAILED:
            return Unavailable(
                f"Cannot reach {host} with ssh: {last.removeprefix('ssh: ') or 'no reason given'}."
            )
        if status == _NO_SUCH_COMMAND or "qtop: Command not found" in last:
            return Unavailable(
                f"qtop is not on the PATH that ssh commands get on {host}. "
                "Install it there, or link it into /usr/local/bin."
            )
        return Unavailable(f"qtop did not start on {host}: {last or f'exit status {status}'}.")
