"""A supervisor's signals, as a readable descriptor and a few questions."""

import os
import signal


class Signals:
    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        self.stop_requests = 0
        self._received: set[int] = set()
        self._had_terminal = os.isatty(2)
        for end in (self.descriptor, self._write_end):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGTSTP, signal.SIGCHLD
        self._earlier_handlers = {number: signal.signal(number, self._on_signal) for number in numbers}

    def take(self, number: int) -> bool:
        """Whether it has come since the last call."""
        has_come = number in self._received
        if has_come:
            self._received.remove(number)
        return has_come

    def drain(self) -> None:
        os.read(self.descriptor, 4096)

    def close(self) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(self.descriptor)
        os.close(self._write_end)

    def _on_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP and self._had_terminal and not os.isatty(2):
            # A real hang-up, which the shell and the kernel both send.
            self.stop_requests = self.stop_requests or 1
        elif number in (signal.SIGTERM, signal.SIGINT):
            self.stop_requests += 1
        else:
            self._received.add(number)
