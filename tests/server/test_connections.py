"""Silent and slow clients cannot keep the server from answering."""

import resource
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
import trustme

from qtop.server import connections
from tests.support import eventually
from tests.support.server import ServerProcess

CLIENTS = 1100
POST = b"POST /api/v1/jobs HTTP/1.1\r\nHost: q\r\nContent-Length: 100\r\n"
OPENINGS = {
    "silent": b"",
    "slow headers": b"GET /healthz HTTP/1.1\r\nHost: q",
    "slow body": POST + b"\r\n[",
    "slow body with a token": POST + b"Authorization: Bearer t0ken\r\n\r\n[",
    "stalled handshake": b"\x16\x03\x01\x02\x00\x01",
}


@pytest.fixture
def set_open_files():
    before, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda limit: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
    resource.setrlimit(resource.RLIMIT_NOFILE, (before, most))


@pytest.mark.parametrize("kind", OPENINGS)
def test_more_stalled_clients_than_open_files_are_shed_with_one_log_line(tmp_path, set_open_files, kind):
    flags, trusted = ["--target", "jobs.db"], ssl.create_default_context()
    if kind == "stalled handshake":
        authority = trustme.CA()
        authority.configure_trust(trusted)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
        flags += ["--tls-cert", "tls.pem", "--tls-key", "tls.pem"]
    set_open_files(1024)
    with ServerProcess(tmp_path, *flags, env={"QTOP_TOKEN": "t0ken"}) as server, ExitStack() as stack:
        set_open_files(2 * CLIENTS)
        options = {"verify": trusted, "trust_env": False, "timeout": 30}
        console = stack.enter_context(httpx.Client(headers={"Authorization": "Bearer t0ken"}, **options))

        def console_socket():
            reply = console.get(f"{server.url}/api/v1/snapshot").raise_for_status()
            return reply.extensions["network_stream"]

        first, said = console_socket(), server.said
        for _ in range(CLIENTS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)))
            client.send(OPENINGS[kind])
        assert httpx.get(f"{server.url}/healthz", **options).json() == {"ok": True}
        assert console_socket() is first
        assert psutil.Process(server.process.pid).num_fds() < 700
        (line,) = server.said.removeprefix(said).splitlines()
        assert "512 connections are open" in line


def test_a_client_that_sends_no_request_is_dropped_but_a_slow_call_is_not(server, monkeypatch):
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 0.5)
    monkeypatch.setattr(connections, "_ANY_WAIT_S", 0.5)
    called, may_answer = threading.Event(), threading.Event()
    server.source.tasks = lambda: called.set() or (may_answer.wait(30) and [])
    with ThreadPoolExecutor() as threads:
        call = threads.submit(server.call, "GET", "/api/v1/tasks", timeout=30)
        eventually(called.is_set)
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as silent:
            assert silent.recv(1) == b""
        may_answer.set()
        assert call.result().json() == []
