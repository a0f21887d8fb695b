import stat
from pathlib import Path

import pytest

from qtop.actions import ACTIONS
from qtop.config import ServerSettings
from qtop.errors import BadInput
from qtop.server.access import Tokens
from qtop.server.routes import ROUTES
from tests.support.server import ThreadServer
from tests.support.sshd import Sshd


def call_properly(server, route, role):
    """A request that the route accepts from the full token."""
    body, last, workers = None, route.path.rpartition("/")[2], server.source.workers
    if route.method == "POST" and last == "jobs":
        body = [{"task": "send"}]
    elif last == "ack":
        body = {"rule": "no_workers"}
        server.source.workers = []
    elif last in ACTIONS and ACTIONS[last].subject:
        body = {"ids": ["1"]}
    path = route.path.replace("{id:path}", "w:1")
    reply = server.call(
        route.method, path, role, json=body, params={"id": 1} if last in ("job", "output") else None
    )
    if last == "ack":  # It is kept beside the history, not in the source.
        server.source.workers = workers
        server.source.changes += ["ack"] * reply.is_success
    return reply


def test_every_route_is_judged_by_what_it_really_does(server):
    for route in ROUTES:
        changes = server.source.changes = []
        lesser = (None, "wrong", "read", "enqueue")
        statuses = {role: call_properly(server, route, role).status_code for role in lesser}
        changes_by_lesser = len(changes)
        assert call_properly(server, route, "full").status_code == 200, route
        changes_something = len(changes) > changes_by_lesser
        enqueues = (route.method, route.path) == ("POST", "/api/v1/jobs")

        assert route.writes == changes_something, route
        assert changes_by_lesser == enqueues, route
        assert statuses == {
            None: 401,
            "wrong": 401,
            "read": 403 if changes_something else 200,
            "enqueue": 200 if enqueues or route.path == "/api/v1/offer" else 403,
        }, route


def test_a_read_only_server_refuses_every_change_from_the_full_token(tmp_path):
    with ThreadServer(tmp_path, read_only=True) as server:
        for route in ROUTES:
            assert call_properly(server, route, "full").status_code == (403 if route.writes else 200), route
        assert server.source.changes == []
        assert server.call("GET", "/api/v1/offer").json()["actions"] == {}


def test_only_healthz_is_open(server):
    assert server.call("GET", "/healthz", None).json() == {"ok": True}
    for path in ("/", "/nothing", "/workers/", "/workers?token=full-secret"):
        reply = server.call("GET", path, None)
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, 'Bearer realm="qtop"')


def test_head_starts_no_worker(server):
    assert server.call("HEAD", "/queue/worker").status_code == 405
    assert server.source.changes == []


@pytest.mark.parametrize(
    ("requests", "reason"),
    [
        ([{"task": "send"}, {"task": "reboot"}], "may not enqueue 'reboot', only send"),
        ([{"task": "send", "queue": "root"}], "may not choose a job's queue"),
        ([{"task": "send", "queue": ""}], "may not choose a job's queue"),
    ],
)
def test_the_enqueue_token_gets_only_its_tasks(server, requests, reason):
    reply = server.call("POST", "/api/v1/jobs", "enqueue", json=requests)
    assert reply.status_code == 403
    assert reason in reply.json()["error"]
    assert server.source.changes == []


def test_only_the_full_token_reveals_and_only_when_it_asks(server):
    for path in ("/api/v1/job?id=1", "/api/v1/jobs", "/queue/tasks"):
        assert '"password":"***"' in server.call("GET", path).text
    assert server.call("GET", "/api/v1/job?id=1&reveal=1", "read").status_code == 403
    assert "hunter22" in server.call("GET", "/api/v1/job?id=1&reveal=1").text


def test_tokens_rotate_and_are_revoked_without_a_restart(server):
    read_file = Path(server.token_files["read"])
    read_file.write_text("nëw-secret")
    assert server.call("GET", "/workers", "read").status_code == 401
    new = {"Authorization": "bearer nëw-secret".encode()}
    assert server.call("GET", "/workers", None, headers=new).status_code == 200
    read_file.write_text("")
    assert server.call("GET", "/workers", None, headers={"Authorization": "Bearer"}).status_code == 401
    assert server.call("GET", "/workers").status_code == 200


def test_a_token_in_two_files_has_the_lesser_rights(server):
    Path(server.token_files["read"]).write_text("full-secret")
    assert server.call("POST", "/queue/worker").status_code == 403
    with pytest.raises(BadInput, match="tokens are the same"):
        Tokens(server.monitor.settings.server)


def test_the_token_is_generated_once_and_privately():
    path = Path(Tokens(ServerSettings()).full_file)
    token = path.read_text().strip()
    assert len(token) >= 43
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert Tokens(ServerSettings()).admit(f"Bearer {token}", "::1").role == "full"


def test_the_flag_beats_the_setting_which_beats_the_environment(server):
    files = server.token_files
    settings = ServerSettings(token_file=files["full"])
    candidates = ("read-secret", "full-secret", "from-env")

    def admitted(tokens):
        return [token for token in candidates if tokens.admit(f"Bearer {token}", "")]

    assert admitted(Tokens(settings, files["read"], "from-env")) == ["read-secret"]
    assert admitted(Tokens(settings, None, "from-env")) == ["full-secret"]
    assert admitted(Tokens(ServerSettings(), None, "from-env")) == ["from-env"]


def test_a_read_only_server_still_reveals_to_the_full_token(tmp_path):
    with ThreadServer(tmp_path, read_only=True) as server:
        assert "hunter22" in server.call("GET", "/api/v1/job?id=1&reveal=1").text
        assert server.call("GET", "/api/v1/job?id=1&reveal=1", "read").status_code == 403


def test_a_read_only_ssh_key_cannot_reveal(tmp_path, home, monkeypatch, qtop):
    (home / "config.toml").write_text('[tasks.log_in]\ncommand = ["true"]\nargs = true\n')
    with Sshd(tmp_path) as sshd:
        monkeypatch.setenv("PATH", sshd.path)
        assert qtop("queue", "--target", sshd.home / "jobs.db", "log_in token=hunter22").returncode == 0
        reveal = ("job", "1", "--reveal", "--target", sshd.url)
        sshd.rc.write_text("exec qtop serve --stdio --target jobs.db")
        assert "hunter22" in qtop(*reveal).stdout
        sshd.rc.write_text("exec qtop serve --stdio --target jobs.db --read-only")
        refused = qtop(*reveal)
        assert refused.returncode and not refused.stdout
        assert "This ssh key is read-only: it cannot reveal" in refused.stderr
        assert "token=***" in qtop("job", "1", "--target", sshd.url).stdout
