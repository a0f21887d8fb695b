"""Keeps silent and slow clients from using up the server's open files.

uvicorn limits neither, and learns of a TLS connection only after its handshake. So this works on the sockets.
"""

import asyncio
import logging
import resource
import socket
import time
from contextlib import suppress
from heapq import nsmallest
from typing import Any, NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

KEEP_ALIVE_S = 75  # Longer than clients and nginx keep a connection, so that they are the ones to close it.
FIRST_REQUEST_S = 10
_ANY_WAIT_S = KEEP_ALIVE_S + 15
_MOST_CONNECTIONS = 1000
_CLOSED_TOGETHER = 1 / 16
_CHECK_EVERY_S = 1
_WARN_EVERY_S = 600

_log = logging.getLogger(__name__)


class _Endpoints(NamedTuple):
    client: tuple[str, int]
    server: tuple[str, int]


class _Connection:
    def __init__(self, accepted: socket.socket) -> None:
        self.socket = accepted
        self.waiting_since = time.monotonic()  # For the client to send or to read.
        self.is_being_served = False
        self.has_sent_request = False
        self.has_shown_token = False

    def is_overdue(self, now: float) -> bool:
        limit_s = _ANY_WAIT_S if self.has_sent_request else FIRST_REQUEST_S
        return not self.is_being_served and now - self.waiting_since > limit_s


class LimitedSocket(socket.socket):
    """A listening socket for asyncio's own event loop, which calls `accept`."""

    def __init__(self, listening: socket.socket) -> None:
        super().__init__(fileno=listening.detach())
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The other half is for the store, token files and connections that are still closing.
        self._most = min(_MOST_CONNECTIONS, open_files // 2) if open_files > 0 else _MOST_CONNECTIONS
        self._connections: dict[_Endpoints, _Connection] = {}
        self._next_check: asyncio.TimerHandle | None = None
        self._next_warning = 0.0

    def accept(self) -> tuple[socket.socket, Any]:
        if len(self._connections) >= self._most:
            self._forget_closed()
        if len(self._connections) >= self._most:
            self._make_room()
            raise BlockingIOError  # The event loop closes those, and then comes back.
        accepted, address = super().accept()
        self._connections[_Endpoints(address[:2], accepted.getsockname()[:2])] = _Connection(accepted)
        if not self._next_check:
            self._close_overdue()
        return accepted, address

    def watching(self, app: ASGIApp) -> ASGIApp:
        """The app, made to note when a connection waits for the server rather than for its client."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            connection = self._connections.get(_Endpoints(scope["client"], scope["server"]))
            if not connection:
                return await app(scope, receive, send)

            async def watched_receive() -> Message:
                connection.is_being_served = False
                message = await receive()
                connection.is_being_served = True
                return message

            async def watched_send(message: Message) -> None:
                if "status" in message:
                    connection.is_being_served, connection.waiting_since = False, time.monotonic()
                    connection.has_shown_token |= message["status"] != 401 and scope["path"] != "/healthz"
                await send(message)

            connection.has_sent_request = connection.is_being_served = True
            connection.waiting_since = time.monotonic()
            try:
                await app(scope, watched_receive, watched_send)
            finally:
                connection.is_being_served = False

        return watched

    def _make_room(self) -> None:
        waiting = {ends: each for ends, each in self._connections.items() if not each.is_being_served}
        for endpoints in nsmallest(
            1 + int(self._most * _CLOSED_TOGETHER),
            waiting,
            key=lambda ends: (waiting[ends].has_shown_token, waiting[ends].waiting_since),
        ):
            self._disconnect(endpoints)
        if not waiting:
            super().accept()[0].close()
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _WARN_EVERY_S
            _log.warning("Warning: %d connections are open, the limit. Closing the longest idle.", self._most)

    def _close_overdue(self) -> None:
        self._forget_closed()
        now = time.monotonic()
        for endpoints in [ends for ends, each in self._connections.items() if each.is_overdue(now)]:
            self._disconnect(endpoints)
        loop = asyncio.get_running_loop()
        self._next_check = loop.call_later(_CHECK_EVERY_S, self._close_overdue) if self._connections else None

    def _forget_closed(self) -> None:
        self._connections = {
            ends: each for ends, each in self._connections.items() if each.socket.fileno() >= 0
        }

    def _disconnect(self, endpoints: _Endpoints) -> None:
        # The event loop owns the socket. It sees the stream end, and closes it.
        with suppress(OSError):
            self._connections.pop(endpoints).socket.shutdown(socket.SHUT_RDWR)
