"""The one way that sources speak HTTP: it guards the credential and bounds each call's time and size."""

import ipaddress
import ssl
import threading
import time
import zlib
from base64 import b64encode
from collections.abc import Mapping
from concurrent.futures import Future, wait
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode

import httpx
import msgspec

from qtop.errors import BadInput, Refused, Unavailable
from qtop.sources.support.http_replies import (
    Reply,
    Unauthorized,
    explain_fault,
    explain_redirect,
    explain_timeout,
)
from qtop.targets import Target
from qtop.text import clean, duration

TIMEOUT_S = 10.0
LARGEST_REPLY = 64 * 1024 * 1024
_LONGEST_BACK_OFF_S = 60

Query = Mapping[str, Any]


class HttpClient:
    """Calls one server. Safe across threads; it connects at first use and again after a fault.

    `base_url` defaults to the target's address and may end in a path prefix. With basic authentication the
    user comes from that URL. A `transport` stands in for the network, and is given no credential.
    """

    def __init__(
        self,
        target: Target,
        base_url: str | None = None,
        *,
        auth: Literal["bearer", "basic"] = "bearer",
        timeout_s: float = TIMEOUT_S,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self.target = target
        self.timeout_s = timeout_s
        url = _parsed(base_url or target.address, target.label)
        self.user = url.username
        self._password = url.password
        self._auth = None if transport else auth
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        self._prefix = url.raw_path.decode().rstrip("/")
        is_local = _is_loopback(url.host)
        self._is_private = url.scheme == "https" or is_local
        self._back_off_s = self._resume_at = 0.0
        # Loading authorities takes longer than a whole call on loopback. An empty context trusts none.
        trust = _trust(target.ca_file) if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            self._http = httpx.Client(
                verify=trust,
                trust_env=not is_local,
                transport=transport,
                cookies=CookieJar(_AsciiCookies()),
                headers={"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "qtop"},
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise BadInput(
                "The proxy named by HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an HTTP proxy. Unset it."
            ) from None

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        timeout_s: float | None = None,
    ) -> Reply:
        """The reply, whatever its status, except that a redirect, 401 and 429 are errors.

        `path` goes out exactly as given, or not at all. Values of `query` that are None are left out.
        """
        if self._http.is_closed:  # A console that quits or switches target may have a poll under way.
            raise Unavailable(f"The connection to {self.target.label} is closed.")
        if (left_s := self._resume_at - time.monotonic()) > 0:
            raise self._rate_limited(left_s)
        timeout_s = timeout_s or self.timeout_s
        request = self._http.build_request(
            method,
            self._url(path, query or {}),
            headers=self._credential() | ({} if body is None else {b"Content-Type": b"application/json"}),
            content=None if body is None else _encoded(body),
            timeout=timeout_s,
        )
        reply = self._exchange_within(request, timeout_s)
        if reply.status == 429:
            raise self._back_off(reply.headers.get("retry-after", ""))
        self._back_off_s = 0
        if reply.status == 401:
            refusal = self._unauthorized(was_sent="authorization" in request.headers)
            refusal.reply = reply
            raise refusal
        if 300 <= reply.status < 400:
            raise explain_redirect(reply)
        return reply

    def _url(self, path: str, query: Query) -> httpx.URL:
        given = {name: value for name, value in query.items() if value is not None}
        try:
            url = httpx.URL(self._origin + self._prefix + path)
            if url.raw_path == (self._prefix + path).encode() and "?" not in path:
                return url.copy_with(query=urlencode(given, doseq=True).encode() or None)
        except (httpx.InvalidURL, UnicodeError):
            pass
        raise BadInput(f"'{clean(path, 200)}' or its query cannot be put in a URL as it is.")

    def _credential(self) -> dict[bytes, bytes]:
        secret = self._auth and (self.target.token() or self._password)
        if not secret:
            return {}
        if not secret.isprintable():
            raise BadInput("The token holds a control character. It must be one line of text.")
        if not (self._is_private or self.target.allow_http):
            raise Refused(
                f"Not sending the token to {self._origin} over plain HTTP, where others could read it. "
                "Use https:// or ssh://, or pass --allow-http."
            )
        if self._auth == "basic":
            return {b"Authorization": b"Basic " + b64encode(f"{self.user}:{secret}".encode())}
        return {b"Authorization": f"Bearer {secret.strip()}".encode()}

    def _exchange_within(self, request: httpx.Request, timeout_s: float) -> Reply:
        """On a thread, because httpx's timeouts bound neither a name look-up nor a trickling reply."""
        outcome: Future[Reply] = Future()

        def run() -> None:
            try:
                outcome.set_result(self._exchange(request, time.monotonic() + timeout_s))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="qtop-http", daemon=True).start()
        try:
            if wait([outcome], timeout_s).done:
                return outcome.result()
        except httpx.TimeoutException:
            pass
        except (httpx.HTTPError, httpx.InvalidURL, zlib.error, UnicodeError) as error:
            raise explain_fault(error, self.target.label) from None
        raise explain_timeout(request.method, self.target.label, timeout_s)

    def _exchange(self, request: httpx.Request, deadline: float) -> Reply:
        response = self._http.send(request, stream=True)
        try:
            # Unpacked here because httpx puts no bound on what a small reply may grow into.
            is_packed = response.headers.get("content-encoding") == "gzip"
            unpacker, body = zlib.decompressobj(wbits=31), bytearray()
            for chunk in response.iter_raw():
                body += unpacker.decompress(chunk, LARGEST_REPLY + 1 - len(body)) if is_packed else chunk
                if len(body) > LARGEST_REPLY:
                    raise Unavailable(
                        f"The reply from {self.target.label} is over {LARGEST_REPLY >> 20} MiB, the limit."
                    )
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("The reply is too slow.")
            return Reply(self.target.label, response.status_code, response.headers, bytes(body))
        finally:
            response.close()

    def _back_off(self, retry_after: str) -> Unavailable:
        asked_s = int(retry_after[:9]) if retry_after.isdecimal() else 0
        self._back_off_s = min(asked_s or self._back_off_s * 2 or 1, _LONGEST_BACK_OFF_S)
        self._resume_at = time.monotonic() + self._back_off_s
        return self._rate_limited(self._back_off_s)

    def _rate_limited(self, left_s: float) -> Unavailable:
        return Unavailable(
            f"{self.target.label} is limiting requests (HTTP 429). Waiting {duration(max(1, left_s))} "
            "before asking again; a longer --interval asks less often."
        )

    def _unauthorized(self, *, was_sent: bool) -> Unauthorized:
        secret = "password or ticket" if self._auth == "basic" else "token"
        if not was_sent:
            return Unauthorized(
                f"{self.target.label} needs a {secret} (HTTP 401). Pass --token-file, or set QTOP_TOKEN."
            )
        origin = self.target.token_file or ("QTOP_TOKEN" if self.target.token() else "the URL")
        user = ", and the user in the URL" if self._auth == "basic" else ""
        return Unauthorized(
            f"{self.target.label} refused the {secret} (HTTP 401). Check the one in {origin}{user}."
        )


class _AsciiCookies(DefaultCookiePolicy):
    """httpx cannot send any other back, and would fail every later request."""

    def set_ok(self, cookie: Cookie, request: Any) -> bool:
        return f"{cookie.name}{cookie.value}".isascii() and super().set_ok(cookie, request)


def _parsed(address: str, label: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
        if (
            url.host
            and 0 <= (url.port or 0) < 65536
            and "?" not in url.raw_path.decode()
            and not url.fragment
        ):
            return url
    except (httpx.InvalidURL, UnicodeError):  # Their text may quote a password.
        pass
    raise BadInput(f"'{clean(label, 200)}' is not a usable URL. It needs a host, and takes no '?' or '#'.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _trust(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file and Path(ca_file).expanduser())
    except ssl.SSLError:
        raise BadInput(f"The CA file {ca_file} holds no certificate in PEM form.") from None
    except OSError as error:
        raise BadInput(f"Cannot read the CA file {ca_file}: {error.strerror}.") from None


def _encoded(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeError:
        raise BadInput("The request holds text that is not valid UTF-8.") from None
