"""An HTTP reply, and plain words for each way that a call can go wrong."""

import socket
import ssl
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar, overload

import httpx
import msgspec

from qtop.errors import Refused, Unavailable
from qtop.sources.support import parsing
from qtop.text import clean

T = TypeVar("T")


class Reply(msgspec.Struct):
    sender: str  # The target's label.
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @overload
    def json(self) -> Any: ...
    @overload
    def json(self, shape: type[T]) -> T: ...
    def json(self, shape: Any = Any) -> Any:
        """The body, whatever the status; or an error that says what came in its place."""
        try:
            return msgspec.json.decode(self.body, type=shape)
        except parsing.DECODE_ERRORS as error:
            raise self.unexpected(error) from None

    def unexpected(self, reason: Exception | None = None) -> Unavailable:
        """The error for a reply that the caller cannot use."""
        status = f"HTTP {self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()
        opening = self.body[:200].lstrip()[:1]
        if self.status in (502, 503, 504):
            problem = f"answered {status}. The server, or the one behind its proxy, is down or overloaded."
        elif self.status == 413:
            problem = f"answered {status}. Send less at once, or raise the limit of its proxy."
        elif opening == b"<":
            problem = f"sent an HTML page ({status}), not JSON. Check the URL's scheme, port and path."
        elif reason is None or not self.is_success:
            problem = f"answered {status}. Check the URL's port and path, and the server's log."
        elif isinstance(reason, msgspec.ValidationError):
            problem = f"sent JSON of an unexpected shape: {clean(str(reason), 200)}."
        elif opening in (b"{", b"["):
            problem = "sent a reply that is cut short or is not valid JSON."
        else:
            problem = f"sent a reply ({status}) that is not JSON. Check the URL's port and path."
        return Unavailable(f"{self.sender} {problem}")


def server_clock(reply: Reply) -> float:
    """Epoch seconds by its Date header, or else by our own clock."""
    date = parsedate_tz(reply.headers.get("date", "")[:40])
    with suppress(ValueError, OverflowError):
        if date and (at := parsing.moment(mktime_tz(date))):
            return at
    return time.time()


class Unauthorized(Refused):
    """HTTP 401. The reply may say more."""

    reply: Reply


class Redirected(Unavailable):
    """The server points elsewhere."""


def explain_redirect(reply: Reply) -> Redirected:
    place = clean(reply.headers.get("location", "").partition("?")[0], 200) or "another address"
    return Redirected(
        f"{reply.sender} redirects to {place} (HTTP {reply.status}). qtop follows no redirect, to keep the "
        "token safe. Check the URL's scheme and path."
    )


def explain_timeout(method: str, label: str, timeout_s: float) -> Unavailable:
    doubt = "" if method == "GET" else " It may still carry out the request."
    return Unavailable(
        f"{label} did not answer within {timeout_s:g}s. "
        f"It is hung or overloaded, or the network is down.{doubt}"
    )


def explain_fault(error: Exception, label: str) -> Unavailable:
    """Protocol errors are never quoted: their text can hold a header, and so the token."""
    cause: BaseException = error
    while not isinstance(cause, OSError) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Unavailable(
            f"The TLS certificate of {label} is not trusted: {cause.verify_message.rstrip('.')}. "
            "Check the host name; for a private authority, pass --ca-file."
        )
    if isinstance(cause, ssl.SSLError) and isinstance(error, httpx.ConnectError):
        return Unavailable(f"TLS with {label} failed ({cause.reason}). If it speaks plain HTTP, use http://.")
    if isinstance(cause, socket.gaierror | UnicodeError):
        return Unavailable(f"Cannot find the host of {label}. Check its spelling, and DNS.")
    if isinstance(cause, ConnectionRefusedError):
        return Unavailable(f"Connection refused by {label}. Check that the server is running on that port.")
    if isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return Unavailable(f"Cannot connect to {label}: {clean(str(error), 200)}.")
    if isinstance(error, zlib.error):
        return Unavailable(f"{label} sent a reply whose compression is broken.")
    if "complete message body" in str(error):
        return Unavailable(f"The reply from {label} was cut short. The server or the network dropped it.")
    return Unavailable(
        f"{label} ended the connection without a whole HTTP reply. It may be restarting; "
        "if this lasts, check the port, and whether it needs https://."
    )
