"""Serves the app on a TCP port, with or without TLS."""

import errno
import ipaddress
import os
import socket
import ssl

import uvicorn
from starlette.types import ASGIApp

from qtop.errors import BadInput
from qtop.server.connections import KEEP_ALIVE_S, LimitedSocket

_GRACE_S = 5


class Listener:
    """Binds the port at once, so that a failure shows before the server is announced."""

    def __init__(
        self, app: ASGIApp, host: str, port: int, tls_cert: str | None = None, tls_key: str | None = None
    ) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_level="error",
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=_GRACE_S,
        )
        try:
            config.load()
        except OSError as error:
            reason = "they are not a matching pair in PEM form" if isinstance(error, ssl.SSLError) else None
            files = f"the certificate {tls_cert} and the key {tls_key}"
            raise BadInput(f"Cannot use {files}: {reason or error.strerror}.") from None
        self._server = uvicorn.Server(config)
        self._socket = LimitedSocket(_bind(host, port))
        # Outside uvicorn's middleware, which replaces the client's address with X-Forwarded-For.
        config.loaded_app = self._socket.watching(config.loaded_app)
        address, port = self._socket.getsockname()[:2]
        self.url = f"http{'s' if tls_cert else ''}://{f'[{host}]' if ':' in host else host}:{port}"
        self.is_exposed = not tls_cert and not ipaddress.ip_address(address).is_loopback

    def run(self) -> None:
        """Until SIGINT, SIGTERM or `stop`. Calls under way get a few seconds to finish."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(
            host, port, socket.AF_INET6 if ":" in host else socket.AF_INET
        )[0]
        listening = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise BadInput(f"Cannot listen on '{host}': no such host. Give an address of this machine.") from None
    except OSError as error:
        remedy = "Choose another --port" if error.errno != errno.EADDRNOTAVAIL else "Choose another --host"
        raise BadInput(
            f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. {remedy}."
        ) from None
    # Connections inherit this. Without it each reply's body waits 40 ms behind its headers.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
