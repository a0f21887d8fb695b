"""The supervisor's end of a worker's socket. It never blocks: a frozen worker must not freeze it."""

import select
import socket
from contextlib import suppress

import msgspec

from qtop.engine.ipc import HEADER_BYTES, FromWorker, framed

_CHUNK_BYTES = 65536
_decode = msgspec.msgpack.Decoder(FromWorker).decode


class Channel:
    def __init__(self, own_end: socket.socket) -> None:
        own_end.setblocking(False)
        self.is_open = True
        self._socket = own_end
        self._unsent = bytearray()
        self._unread = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def awaited_events(self) -> int:
        return select.POLLIN | (select.POLLOUT if self._unsent else 0)

    def send(self, message: msgspec.Struct) -> None:
        self._unsent += framed(message)
        self._flush()

    def exchange(self) -> list[FromWorker]:
        """Sends what it can of earlier messages, and returns those that have arrived."""
        if self._unsent:
            self._flush()
        self._read()
        messages = []
        while len(self._unread) >= (end := HEADER_BYTES + int.from_bytes(self._unread[:HEADER_BYTES])):
            try:
                messages.append(_decode(self._unread[HEADER_BYTES:end]))
            except msgspec.DecodeError:  # A job wrote to the descriptor. The worker is then replaced.
                self.is_open, end = False, len(self._unread)
            del self._unread[:end]
        return messages

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def _read(self) -> None:
        try:
            while chunk := self._socket.recv(_CHUNK_BYTES):
                self._unread += chunk
                if len(chunk) < _CHUNK_BYTES:
                    return
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self.is_open = False

    def _flush(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()
