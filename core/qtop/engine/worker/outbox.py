"""Sends a worker's messages from a thread of its own, so that no job waits for the supervisor."""

from contextlib import suppress
from queue import SimpleQueue

from msgspec import Struct

from qtop.engine.ipc import Succeeded
from qtop.engine.worker.background import in_background
from qtop.engine.worker.channel import Channel

Success = tuple[int, float]  # A slot and its running time. Far cheaper than a message for each.


class Outbox:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._queue: SimpleQueue[Struct | Success | None] = SimpleQueue()
        self.put = self._queue.put  # Safe in a signal handler.
        self._thread = in_background(self._send_all)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _send_all(self) -> None:
        items: list[Struct | Success | None] = []
        while None not in items:
            items = [self._queue.get()]
            items += [self._queue.get() for _ in range(self._queue.qsize())]
            messages: list[Struct] = [each for each in items if isinstance(each, Struct)]
            if successes := [each for each in items if isinstance(each, tuple)]:
                messages.append(
                    Succeeded([slot for slot, _ in successes], [seconds for _, seconds in successes])
                )
            with suppress(OSError):  # The supervisor is gone, and its watchdog will end this worker.
                self._channel.send(*messages)
