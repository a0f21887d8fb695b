import gzip
import socket
import time
from base64 import b64encode

import pytest

from qtop.config import Settings
from qtop.errors import BadInput, QtopError, Refused, Unavailable
from qtop.sources.support.http import LARGEST_REPLY, HttpClient
from qtop.sources.support.http_replies import server_clock
from qtop.targets import resolve_target
from tests.support import eventually
from tests.support.server_faults import ScriptedServer, http

FINE = http(200, b'{"fine": true}')


@pytest.fixture
def peer():
    with ScriptedServer(FINE) as server:
        yield server


def fetch(client):
    reply = client.request("GET", "/x")
    if not reply.is_success:
        raise reply.unexpected()
    return reply.json(dict)


def client_of(address, *, auth="bearer", timeout_s=10, **access):
    return HttpClient(resolve_target(address, Settings(), **access), auth=auth, timeout_s=timeout_s)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (http(200, b"\n<!DOCTYPE html><p>Log in"), r"sent an HTML page \(HTTP 200 OK\)"),
        (http(502, b"<html>nginx"), "502 Bad Gateway. The server, or the one behind its proxy, is down"),
        (http(500, b"oops"), "answered HTTP 500"),
        (http(401, b"<html>"), "refused the token .* Check the one in QTOP_TOKEN"),
        (http(200, b'{"fine": tr', Content_Length=99), "was cut short"),
        (http(200, b'{"fine": tr'), "cut short or is not valid JSON"),
        (http(200, b"[]"), "unexpected shape"),
        (http(200, b"OK"), "not JSON"),
        (http(200, b"{}", Content_Encoding="gzip"), "compression is broken"),
        (http(200, gzip.compress(bytes(LARGEST_REPLY + 1), 1), Content_Encoding="gzip"), "over 64 MiB"),
        (http(302, Location="/login?next=tops3cret"), r"redirects to /login \(HTTP 302\)"),
        (http(302, Location="http://[bad"), "without a whole HTTP reply|redirects"),
        (b"SSH-2.0-OpenSSH tops3cret\r\n\r\n", "without a whole HTTP reply"),
        (b"", "without a whole HTTP reply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_bad_reply_is_named_and_the_next_call_works(peer, monkeypatch, reply, words):
    monkeypatch.setenv("QTOP_TOKEN", "tops3cret")
    client, peer.script = client_of(peer.url), reply
    with pytest.raises(QtopError, match=words) as raised:
        fetch(client)
    assert peer.url in str(raised.value)
    assert "tops3cret" not in str(raised.value)
    assert len(peer.requests) == 1
    peer.script = FINE
    assert fetch(client) == {"fine": True}


@pytest.mark.parametrize(
    ("opening", "drop"),
    [(b"", b""), (b"HTTP/1.1 200 OK\r\nX: ", b"x"), (http(200, Content_Length=10**6), b" ")],
    ids=["silence", "dripping headers", "dripping body"],
)
def test_the_deadline_covers_the_whole_call(peer, opening, drop):
    def drip(request):
        yield opening
        while not peer.closing.wait(0.02):
            yield drop

    client, peer.script = client_of(peer.url), drip
    began = time.monotonic()
    with pytest.raises(Unavailable, match=r"did not answer within 0\.2s"):
        client.request("GET", "/x", timeout_s=0.2)
    assert time.monotonic() - began < 3
    peer.script = FINE
    assert fetch(client)


def test_a_rate_limit_is_heeded(peer):
    client, peer.script = client_of(peer.url), http(429)

    def complaint():
        with pytest.raises(Unavailable, match="limiting requests") as raised:
            fetch(client)
        return str(raised.value)

    assert all("Waiting 1s" in complaint() for _ in range(3))
    assert len(peer.requests) == 1
    peer.script = http(429, Retry_After=40)
    eventually(lambda: "Waiting 40s" in complaint())
    assert len(peer.requests) == 2


def test_an_unknown_host_is_named(monkeypatch):
    def no_such_name(*query):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    with pytest.raises(Unavailable, match=r"Cannot find the host of http://queue\.invalid"):
        fetch(client_of("http://queue.invalid"))


def test_the_token_crosses_plain_http_only_when_allowed(peer, monkeypatch):
    monkeypatch.setenv("QTOP_TOKEN", "tops3cret")
    monkeypatch.setenv("http_proxy", peer.url)  # So that nothing can leave this machine.
    monkeypatch.setenv("no_proxy", "")
    for address in ("http://queue.invalid", "http://127.0.0.1.invalid", "http://localhost@queue.invalid"):
        with pytest.raises(Refused, match="--allow-http"):
            fetch(client_of(address))
    assert peer.requests == []
    assert fetch(client_of("http://queue.invalid", allow_http=True))
    assert peer.requests[0].startswith("GET http://queue.invalid/x ")


def test_loopback_never_goes_through_a_proxy(peer, monkeypatch):
    with ScriptedServer(FINE) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert fetch(client_of(peer.url))
        assert (len(peer.requests), proxy.requests) == (1, [])


def test_the_credential_is_read_at_each_call(peer, tmp_path):
    ticket = tmp_path / "ticket"
    client = client_of(peer.url.replace("//", "//ann:old@"), auth="basic", token_file=str(ticket))
    for secret in ("first", "second"):
        ticket.write_text(secret)
        fetch(client)
        assert f"Authorization: Basic {b64encode(f'ann:{secret}'.encode()).decode()}\r\n" in peer.requests[-1]


def test_a_password_in_the_url_is_sent_but_not_shown(peer):
    peer.script = http(401)
    with pytest.raises(Refused, match=r"ann:\*\*\*@.* refused the password or ticket"):
        fetch(client_of(peer.url.replace("//", "//ann:p%40ss@"), auth="basic"))
    assert b64encode(b"ann:p@ss").decode() in peer.requests[0]


def test_paths_go_out_exactly_or_not_at_all(peer):
    client = client_of(f"{peer.url}/pre/fix/")
    for worker in ("app:mail-1", "a@b", "a%b", "a%2Fb"):
        client.request("DELETE", f"/workers/{worker}")
        assert peer.requests.pop().startswith(f"DELETE /pre/fix/workers/{worker} HTTP/1.1")
    for worker in ("a?b", "a#b", "..", "a b", "é", "a\r\nb"):
        with pytest.raises(BadInput):
            client.request("DELETE", f"/workers/{worker}")
    assert peer.requests == []


def test_other_replies_reach_the_caller(peer):
    peer.script = http(404, b'{"error": "Worker not found"}')
    reply = client_of(peer.url).request("DELETE", "/workers/a")
    assert (reply.status, reply.json()) == (404, {"error": "Worker not found"})


@pytest.mark.parametrize(
    "address",
    ["http://", "http://a:tops3cret/x@h", "http://h:99999", "http://h?x", "http://[::1", "http://xn--"],
)
def test_an_unusable_url_is_refused_without_its_password(address):
    with pytest.raises(BadInput, match="not a usable URL") as raised:
        client_of(address)
    assert "tops3cret" not in str(raised.value)


def test_an_impossible_date_or_cookie_is_ignored(peer):
    client = client_of(peer.url)
    peer.script = http(200, b"{}", Date="1 Jan 2027 99999999999999999999:0", Set_Cookie="name=é")
    for _ in range(2):
        assert server_clock(client.request("GET", "/x")) == pytest.approx(time.time(), abs=600)
