"""Starts a worker: the kind that its supervisor's first message asks for."""

import os
import socket
import sys
from contextlib import suppress

from qtop.engine.ipc import Setup
from qtop.engine.worker.base import Worker
from qtop.engine.worker.channel import Channel


def main() -> None:
    descriptor, memory = map(int, sys.argv[1:3])
    os.set_inheritable(descriptor, False)
    os.set_inheritable(memory, False)
    del sys.argv[1:]  # A task may parse them.
    channel = Channel(socket.socket(fileno=descriptor))
    with suppress(EOFError, ConnectionError):  # It was dismissed, or its supervisor is gone.
        setup = channel.receive(Setup)
        _kind_for(setup)(channel, memory, setup).serve()


def _kind_for(setup: Setup) -> type[Worker]:
    if setup.settings.engine.concurrency == 1:
        from qtop.engine.worker.serial import SerialWorker

        return SerialWorker
    from qtop.engine.worker.concurrent import ConcurrentWorker

    return ConcurrentWorker


if __name__ == "__main__":
    main()
