"""The worker's end of its socket."""

import socket
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from qtop.engine.ipc import HEADER_BYTES, framed


class Channel:
    def __init__(self, own_end: socket.socket) -> None:
        self._socket, self._incoming = own_end, own_end.makefile("rb")

    def send(self, *messages: Struct) -> None:
        self._socket.sendall(b"".join(map(framed, messages)))

    def receive(self, kind: Any) -> Any:
        """Raises EOFError once the supervisor has no more to say."""
        size = int.from_bytes(self._incoming.read(HEADER_BYTES))
        body = self._incoming.read(size)
        if not size or len(body) < size:
            raise EOFError
        return msgspec.msgpack.decode(body, type=kind)

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
