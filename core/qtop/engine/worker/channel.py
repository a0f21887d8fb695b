"""The worker's end of its socket."""

import select
import socket
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from qtop.engine.ipc import HEADER_BYTES, framed


class Channel:
    def __init__(self, own_end: socket.socket) -> None:
        self._socket, self._readable = own_end, select.poll()
        self._readable.register(own_end, select.POLLIN)

    def send(self, *messages: Struct) -> None:
        self._socket.sendall(b"".join(map(framed, messages)))

    def receive(self, kind: Any) -> Any:
        """Raises EOFError once the supervisor has no more to say."""
        self._readable.poll()  # A read that waits would also be woken, in vain, by the supervisor's reads.
        return msgspec.msgpack.decode(self._read(int.from_bytes(self._read(HEADER_BYTES))), type=kind)

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data
