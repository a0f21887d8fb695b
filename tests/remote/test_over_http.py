import json

import msgspec
import pytest
import trustme
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qtop.errors import BadInput, NotFound, QtopError, Refused, TooLarge, Unavailable, Unsupported
from qtop.model import Capabilities, HistoryFilter, Job, JobFilter, JobRequest
from qtop.monitor import Monitor
from qtop.sources.remote.client import RemoteSource
from qtop.sources.remote.protocol import API_HEADER
from qtop.sources.support.http_replies import Reply
from tests.support import free_port
from tests.support.nginx import nginx
from tests.support.server import ThreadServer, attach
from tests.support.server_faults import ScriptedServer, http


def test_a_remote_snapshot_is_the_servers_own(server):
    with server.attach() as remote:
        server.source.queues[0].dead = 1
        snapshot = remote.poll()
        assert (snapshot.kind, snapshot.target) == ("memory", server.url)
        assert snapshot.workers == server.source.workers
        assert [alert.rule for alert in snapshot.alerts] == ["dead_jobs"]
        assert remote.capabilities() == server.monitor.capabilities()
        assert remote.source.keeps_history


def test_errors_arrive_as_they_were_raised(server):
    server.source.default_interval_ms = 0
    with server.attach() as remote:
        for kind in (BadInput, TooLarge, NotFound, Refused, Unsupported, Unavailable, QtopError):
            server.source.fault = kind("The cause. The remedy.")
            with pytest.raises(QtopError) as raised:
                remote.poll()
            assert (raised.type, str(raised.value)) == (kind, "The cause. The remedy.")


def test_a_long_list_comes_in_pages_and_is_acted_on_whole(server):
    server.source.all_jobs = [Job(id=n, task="send", queue="mail", state="dead") for n in range(1300)]
    with server.attach() as remote:
        page = remote.jobs(JobFilter(), 2100)
        rest = remote.jobs(JobFilter(), 2100, page.cursor)
        assert (len(page.jobs), page.total, rest.cursor) == (1000, 1300, None)
        assert page.jobs + rest.jobs == server.source.all_jobs
        assert remote.perform(remote.plan("retry", JobFilter())).done == 1300


def test_the_offer_reflects_the_token(server):
    with server.attach("read") as reader, server.attach("enqueue") as producer:
        assert (reader.capabilities().actions, reader.capabilities().abilities) == (
            {},
            {"workers", "jobs", "history", "log"},
        )
        with pytest.raises(Unsupported, match="not available on the test system with a read-only token"):
            reader.plan("pause", ["mail"])
        assert producer.capabilities().abilities == {"enqueue"}
        assert producer.enqueue([JobRequest("send")])[0].id == 2
        with pytest.raises(Refused, match="may only enqueue"):
            producer.poll()


def test_a_missing_or_wrong_token_is_named_and_a_right_one_is_picked_up(server, monkeypatch):
    with attach(server.url) as remote:
        with pytest.raises(Refused, match=r"needs a token .* --token-file"):
            remote.poll()
        monkeypatch.setenv("QTOP_TOKEN", "wrong")
        with pytest.raises(Refused, match="refused the token"):
            remote.poll()
        monkeypatch.setenv("QTOP_TOKEN", "full-secret")
        assert remote.poll().summary.total == 1


def test_a_server_may_come_late_go_away_and_return_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("QTOP_TOKEN", "full-secret")
    port = free_port()
    with attach(f"http://127.0.0.1:{port}") as remote:
        for read_only in (False, True):
            with pytest.raises(Unavailable, match="Connection refused"):
                remote.poll()
            with ThreadServer(tmp_path, port=port, read_only=read_only):
                assert remote.poll().summary.total == 1
                assert ("pause" in remote.capabilities().actions) != read_only


@pytest.mark.parametrize(
    ("reply", "words"),
    [(http(502, b"<html>"), "is down"), (http(200, b"<html>"), "Found no qtop server or bunqueue")],
)
def test_another_kind_of_server_is_named(reply, words):
    with ScriptedServer(reply) as other, attach(other.url) as remote, pytest.raises(Unavailable, match=words):
        remote.poll()


@pytest.mark.parametrize(
    ("status", "alerts", "exit_code"),
    [
        ("critical", [{"rule": "evicting", "severity": "critical", "queue": "q", "message": "evicts"}], 2),
        ("warning", [{"rule": "evicting", "severity": "notice", "queue": None, "message": "evicts"}], 1),
        ("on fire", [], 2),
        ("ok", [], 3),
    ],
)
def test_a_newer_servers_words_are_passed_over_but_not_its_trouble(qtop, status, alerts, exit_code):
    queues = [{"name": "q", "verdict": "quiet", "trend": "bursty"}, {"name": "other", "verdict": "ok"}]
    workers = [{"id": "w", "name": "w", "queues": [], "status": "draining"}]
    snapshot = {"timestamp": "2027-01-02T16:00:00.000Z", "kind": "new", "summary": {}, "workers": workers}
    snapshot |= {"status": status, "message": "evicts", "queues": queues, "alerts": alerts, "novel": 1}
    offer = {"abilities": ["jobs", "telepathy"], "actions": {"retry": "Again.", "teleport": "Away."}}

    def answer(request):
        yield http(200, msgspec.json.encode(offer if "/offer" in request else snapshot), x_qtop_api=1)

    with ScriptedServer(answer) as newer, attach(newer.url) as remote:
        assert [queue.verdict for queue in remote.poll().queues] == ["unknown", "ok"]
        assert remote.capabilities() == Capabilities(frozenset({"jobs"}), {"retry": "Again."})
        assert qtop("check", "--target", newer.url, "--queue", "q").returncode == exit_code


def test_a_path_prefix_behind_nginx(tmp_path, monkeypatch):
    monkeypatch.setenv("QTOP_TOKEN", "full-secret")
    port = free_port()
    with nginx(tmp_path, f"http://127.0.0.1:{port}") as front, attach(f"{front}/qtop") as remote:
        with pytest.raises(Unavailable, match="502 Bad Gateway"):
            remote.poll()
        with ThreadServer(tmp_path, port=port) as server:
            server.source.all_jobs = [Job(id="../a b/é?", task="send", queue="mail", state="dead")]
            assert remote.job("../a b/é?").task == "send"
            assert remote.perform(remote.plan("unregister", ["w:1"])).done == 1
            assert remote.poll().workers == []
            with attach(front) as astray, pytest.raises(Unavailable, match=r"Found no qtop .* path"):
                astray.poll()


def test_tls_with_a_private_authority(tmp_path, server):
    authority, ca_file, pair = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "pair.pem")
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    with ThreadServer(tmp_path, tls=(pair, pair)) as secure:
        with secure.attach(ca_file=ca_file) as remote:
            assert remote.poll().summary.total == 1
        for url, trusted, words in (
            (secure.url, None, r"not trusted: .* --ca-file"),
            (secure.url.replace("127.0.0.1", "localhost"), ca_file, "not trusted: Hostname mismatch"),
            (secure.url.replace("https", "http"), None, "whether it needs https://"),
            (server.url.replace("http", "https"), ca_file, "If it speaks plain HTTP, use http://"),
            (secure.url, secure.token_files["read"], "holds no certificate"),
            (secure.url, str(tmp_path / "none.pem"), "Cannot read the CA file"),
        ):
            with pytest.raises(QtopError, match=words), secure.attach(url=url, ca_file=trusted) as remote:
                remote.poll()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
READS = {
    "snapshot": lambda monitor: monitor.poll(),
    "offer": lambda monitor: monitor.capabilities(),
    "jobs": lambda monitor: monitor.jobs(JobFilter(), 5),
    "job?id=1": lambda monitor: monitor.job("1"),
    "events": lambda monitor: monitor.past.events(),
}


def spoil(value, data):
    """The value with one part, at any depth, replaced."""
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 5))):
        return data.draw(JSON)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = spoil(value[key], data)
    return value


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(route=st.sampled_from(list(READS)), status=st.sampled_from([200, 200, 200, 404, 418]), data=st.data())
def test_a_spoilt_reply_gives_a_value_or_a_printable_error(server, route, status, data):
    body = msgspec.json.encode(spoil(server.call("GET", f"/api/v1/{route}").json(), data))
    body = data.draw(st.sampled_from([body, body, body, body[:-1], b"\xff" + body]))
    offer = server.call("GET", "/api/v1/offer").content

    class Canned:
        def request(self, method, path, **options):
            spoilt = route.partition("?")[0] == path.rpartition("/")[2]
            return Reply("there", status if spoilt else 200, {API_HEADER: "1"}, body if spoilt else offer)

    monitor = Monitor(server.monitor.target, server.monitor.settings, RemoteSource(Canned()))
    try:
        assert READS[route](monitor) is not None
    except QtopError as error:
        assert str(error).isprintable()


@pytest.mark.parametrize(
    ("row", "field"),
    [({"at": "2027-13"}, "at"), ({"span_s": 0}, "rows"), ({"processed": 10**400}, "processed")],
)
def test_a_value_that_no_view_could_show_is_refused(row, field):
    row = {"at": "2027-01-02T16:00:00.000Z", "span_s": 60} | row
    body = json.dumps({"abilities": ["history"], "rows": [row]}).encode()
    with (
        ScriptedServer(http(200, body, x_qtop_api=1)) as server,
        attach(server.url) as remote,
        pytest.raises(Unavailable, match=f"impossible value for '{field}'"),
    ):
        remote.past.history(HistoryFilter(since=0))
