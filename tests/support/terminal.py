"""Runs a command on a real pseudo-terminal, and shows what a user would see there."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pyte

FOCUS_IN, FOCUS_OUT = "\x1b[I", "\x1b[O"
ENTER, ESCAPE, CTRL_C, CTRL_Z = "\r", "\x1b", "\x03", "\x1a"

# Keyboard protocol requests and mode queries, which pyte would print.
_UNKNOWN_TO_PYTE = rb"\x1b\[(?:[<>]\d*u|\?\d+\$p)"


class Terminal:
    """Use it in a `with`. `output` holds every byte that the command has written."""

    def __init__(self, *command, size=(80, 24), env=None, cwd=None, ignore_hangup=False):
        self.output = b""
        self._shown = 0
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))

        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            signal.signal(signal.SIGHUP, signal.SIG_IGN if ignore_hangup else signal.SIG_DFL)

        unwanted = ("COLUMNS", "LINES", "NO_COLOR", "LC_ALL", "LC_CTYPE")
        usual = {name: value for name, value in os.environ.items() if name not in unwanted}
        usual |= {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            cwd=cwd,
            env=usual | (env or {}),
            start_new_session=True,
            preexec_fn=take_terminal,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.hang_up()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def text(self):
        self._stream.feed(re.sub(_UNKNOWN_TO_PYTE, b"", self.output[self._shown :]))
        self._shown = len(self.output)
        rows = (self._screen.buffer[y] for y in range(self._screen.lines))
        return "\n".join("".join(row[x].data for x in range(self._screen.columns)) for row in rows)

    @property
    def is_restored(self):
        """Whether a shell would find it usable: echoing lines, on the main screen, with a cursor."""
        modes = termios.tcgetattr(self._master)[3]
        last = self.output.rfind
        is_cooked = bool(modes & termios.ECHO and modes & termios.ICANON)
        return is_cooked and last(b"\x1b[?1049l") >= last(b"\x1b[?1049h") and last(b"[?25h") >= last(b"[?25l")

    def send(self, keys):
        os.write(self._master, keys if isinstance(keys, bytes) else keys.encode())

    def read(self, timeout=0.02):
        """Take in what has been written, waiting at most `timeout` for the first of it."""
        with suppress(OSError):  # Linux reports the other side's end as an error.
            while select.select([self._master], [], [], timeout)[0] and (
                data := os.read(self._master, 65536)
            ):
                self.output += data
                timeout = 0

    def until(self, check, timeout=30):
        deadline = time.monotonic() + timeout
        while not check():
            assert time.monotonic() < deadline, f"gave up waiting. The screen:\n{self.text}"
            self.read()

    def wait_for(self, *texts, timeout=30):
        self.until(lambda: all(text in self.text for text in texts), timeout)

    def wait_for_exit(self, timeout=30):
        self.until(lambda: self.process.poll() is not None, timeout)
        self.read(0)
        return self.process.returncode

    def hang_up(self):
        """Close the terminal's window."""
        if self._master is not None:
            os.close(self._master)
            self._master = None
