import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest

from qtop.errors import Unavailable
from qtop.server.reply import Reply
from qtop.server.shared_poll import SharedPoll
from tests.support import eventually

NEVER_EXPIRES_MS = 10**9


@pytest.fixture(autouse=True)
def unhurried_consoles(monkeypatch):
    """Minutes pass between a console's polls, so that a slow request cannot decide a test."""
    monkeypatch.setattr(
        "qtop.sources.remote.client.time", SimpleNamespace(monotonic=count(100, 100).__next__)
    )


@pytest.mark.parametrize("fault", [None, Unavailable("Down.")])
def test_fifty_clients_share_one_poll(server, fault):
    server.source.default_interval_ms, server.source.fault = NEVER_EXPIRES_MS, fault
    paths = ["/api/v1/snapshot"] * 47 + ["/workers", "/queue/status", "/metrics"]
    with ThreadPoolExecutor(50) as clients:
        replies = list(clients.map(lambda path: server.call("GET", path), paths))
    assert {reply.status_code for reply in replies[:-1]} == {503 if fault else 200}
    assert server.source.polls == 1


def test_consoles_that_take_turns_share_polls_and_a_new_one_gets_its_own(server):
    server.source.default_interval_ms = NEVER_EXPIRES_MS
    with ExitStack() as stack:
        consoles = [stack.enter_context(server.attach()) for _ in range(10)]
        for console in consoles:
            console.poll()
        assert server.source.polls == 10
        for console in consoles[:-1]:
            console.poll()
        assert server.source.polls == 10


def test_a_poll_soon_expires(server):
    assert server.call("GET", "/queue/status").json()["workers"] == 1
    server.source.workers = []
    eventually(lambda: server.call("GET", "/queue/status").json()["workers"] == 0, timeout=5)


def test_a_refresh_shows_the_action_before_it(server):
    server.source.default_interval_ms = NEVER_EXPIRES_MS
    with server.attach() as remote:
        assert len(remote.poll().workers) == 1
        remote.perform(remote.plan("unregister", ["w:1"]))
        assert remote.poll().workers == []


def test_a_poll_that_a_change_overtook_is_not_reused(server):
    source, shared = server.source, SharedPoll(server.monitor)
    source.default_interval_ms = NEVER_EXPIRES_MS
    read, changed, real_poll = threading.Event(), threading.Event(), source.poll

    def slow_poll():
        snapshot = real_poll()
        read.set()
        changed.wait()
        return snapshot

    source.poll = slow_poll
    with ThreadPoolExecutor() as pool:
        early = pool.submit(shared.reply, Reply.json)
        read.wait()
        source.workers = []
        shared.invalidate()
        changed.set()
    assert b"mailer" in early.result().body
    assert b"mailer" not in shared.reply(Reply.json).body


def test_heartbeats_do_not_end_the_shared_poll(server):
    server.source.default_interval_ms = NEVER_EXPIRES_MS
    for _ in range(3):
        assert server.call("POST", "/workers/w:1/heartbeat").json()["ok"]
        assert server.call("GET", "/workers").is_success
    assert server.source.polls == 1


def test_consoles_share_polls_while_a_producer_enqueues(server):
    server.source.default_interval_ms = NEVER_EXPIRES_MS
    with ExitStack() as stack:
        consoles = [stack.enter_context(server.attach()) for _ in range(4)]
        for console in consoles:
            console.poll()
        for console in consoles[:-1]:
            assert server.call("POST", "/api/v1/jobs", "enqueue", json=[{"task": "send"}]).is_success
            console.poll()
    assert server.source.polls == 4


def test_a_console_sees_its_own_change_though_another_polled_just_before_it(server):
    server.source.default_interval_ms = NEVER_EXPIRES_MS
    with server.attach() as acting, server.attach() as other:
        acting.poll()
        other.poll()
        acting.perform(acting.plan("unregister", ["w:1"]))
        assert acting.poll().workers == []
