"""A supervisor's signals, as a readable file and a few flags."""

import os
import signal


class Signals:
    def __init__(self) -> None:
        self.file, self._write_end = os.pipe()
        self.stops = 0
        self.asks_reload = self.asks_suspend = False
        self._had_terminal = os.isatty(2)
        for end in (self.file, self._write_end):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGTSTP, signal.SIGCHLD
        self._before = {number: signal.signal(number, self._note) for number in numbers}

    def drain(self) -> None:
        os.read(self.file, 4096)

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(self.file)
        os.close(self._write_end)

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP and self._had_terminal and not os.isatty(2):
            self.stops = self.stops or 1  # A real hang-up, which the shell and the kernel may both send.
        else:
            self.stops += number in (signal.SIGTERM, signal.SIGINT)
            self.asks_reload |= number == signal.SIGHUP
            self.asks_suspend |= number == signal.SIGTSTP
