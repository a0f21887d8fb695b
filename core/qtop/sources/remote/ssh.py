"""An ssh:// target: qtop on that host, reached through the user's own ssh and its configuration."""

import re
import threading
import time
from urllib.parse import unquote

import httpx

from qtop.config import Settings
from qtop.errors import BadInput, Refused
from qtop.sources.base import Source
from qtop.sources.remote.client import RemoteSource
from qtop.sources.remote.frames import OpeningFrame
from qtop.sources.remote.ssh_session import SshSession
from qtop.sources.support.http import HttpClient
from qtop.targets import Target
from qtop.text import clean

REST_AFTER_REFUSAL_S = 60  # A refused login at every poll would get this host banned.
_TIMEOUT_S = 15

# ssh puts the user and host into a ProxyCommand's shell line, so both are kept to harmless characters.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])"
    r"(?::(?P<port>\d{1,5}))?(?P<path>/.*)?",
    re.ASCII,
)
# These override the user's configuration.
_OPTIONS = (
    "IgnoreUnknown=*",  # ssh before 8.7 lacks some of these, and this replaces the user's own list.
    "LogLevel=INFO",  # Any less hides why a login failed; any more buries it.
    "LogVerbose=none",
    "BatchMode=yes",  # A prompt would fight the console for the terminal.
    "ControlMaster=no",  # Joins a shared connection, but never hosts one that its exit would cut.
    "RequestTTY=no",
    "RemoteCommand=none",
    "SessionType=default",
    "StdinNull=no",
    "ForkAfterAuthentication=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ConnectTimeout=10",
    "ConnectionAttempts=1",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
)


def open_source(target: Target, settings: Settings) -> Source:
    return RemoteSource(
        HttpClient(target, "http://localhost", timeout_s=_TIMEOUT_S, transport=_SshTransport(target))
    )


class _SshTransport(httpx.BaseTransport):
    """Keeps one session, and opens another when that has ended."""

    def __init__(self, target: Target) -> None:
        parts = _ADDRESS.fullmatch(target.address)
        if not parts or not 0 < int(parts["port"] or 22) < 65536:
            raise BadInput(
                f"'{clean(target.label, 200)}' is not of the form ssh://[user@]host[:port][/path]. The user "
                "and host take letters, digits, '.', '_' and '-'; there is no password, only your key."
            )
        self._host = parts["host"] or parts["ipv6"]
        self._opening = OpeningFrame(_remote_target(unquote(parts["path"] or "")))
        self._command = ["ssh", *(f"-o{option}" for option in _OPTIONS)]
        for flag, value in (("-l", parts["user"]), ("-p", parts["port"])):
            self._command += [flag, value] if value else []
        self._command += ["--", self._host, "qtop serve --stdio"]
        self._lock = threading.Lock()
        self._session: SshSession | None = None
        self._rest_until = 0.0

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path, timeout_s = request.url.raw_path.decode(), request.extensions["timeout"]["read"]
        reply = self._current().request(request.method, path, request.read(), timeout_s)
        return httpx.Response(reply.status, headers=reply.headers, stream=httpx.ByteStream(reply.body))

    def close(self) -> None:
        with self._lock:
            if self._session:
                self._session.close()

    def _current(self) -> SshSession:
        with self._lock:
            session = self._session
            if session and isinstance(session.fault, Refused) and time.monotonic() < self._rest_until:
                return session
            if session is None or session.needs_replacing:
                self._rest_until = time.monotonic() + REST_AFTER_REFUSAL_S
                session = self._session = SshSession(self._command, self._host, self._opening)
            return session


def _remote_target(path: str) -> str | None:
    """/path is absolute, /~/path is under the remote home, /@name is a context there; none is its default."""
    return path[1:] if path.startswith(("/~", "/@")) else path if path.strip("/") else None
