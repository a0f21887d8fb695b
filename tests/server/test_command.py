"""The real `qtop serve`."""

import json
import re
import signal
import socket
from pathlib import Path

import httpx
import psutil
import pytest
import trustme

from tests.support import bunqueue, eventually, free_port
from tests.support.server import ServerProcess
from tests.support.server_faults import ScriptedServer, http


def call(server, method, path, token="t0ken", **options):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.request(method, server.url + path, headers=headers, trust_env=False, timeout=30, **options)


def test_a_first_run_makes_a_store_and_a_token_and_the_second_reuses_them(tmp_path, qtop):
    for is_first in (True, False):
        with ServerProcess(tmp_path, "--target", "jobs.db") as server:
            token_file = re.search("The token is in (.*)", server.said)[1]
            assert Path(token_file).read_text().strip() not in server.said
            assert ("Created a new store in jobs.db" in server.said) == is_first
            assert json.loads(qtop(server.url, "--json", "--token-file", token_file).stdout)["status"] == "ok"
            server.process.send_signal(signal.SIGINT)
            server.process.wait(10)
            assert "Traceback" not in server.said


def test_read_only_creates_no_store(tmp_path):
    with ServerProcess(tmp_path, "--target", "jobs.db", "--read-only", env={"QTOP_TOKEN": "t0ken"}) as server:
        assert "qtop_up 0" in call(server, "GET", "/metrics").text
        assert (
            call(server, "POST", "/api/v1/jobs", json=[{"task": "sleep", "args": ["1"]}]).status_code == 403
        )
    assert not list(tmp_path.glob("jobs.db*"))


def test_it_starts_while_its_database_is_down(tmp_path):
    target = f"postgresql://nobody@127.0.0.1:{free_port()}/none"
    with ServerProcess(tmp_path, "--target", target, env={"QTOP_TOKEN": "t0ken"}) as server:
        assert "Warning" in server.said
        assert "qtop_up 0" in call(server, "GET", "/metrics").text


@pytest.mark.parametrize("upstream_token", [None, "theirs"])
def test_the_clients_token_never_goes_to_the_target(tmp_path, upstream_token):
    (tmp_path / "theirs").write_text("theirs")
    flags = ["--target-token-file", "theirs"] if upstream_token else []
    with (
        ScriptedServer(http(503)) as upstream,
        ServerProcess(tmp_path, "--target", upstream.url, *flags, env={"QTOP_TOKEN": "t0ken"}) as server,
    ):
        assert call(server, "GET", "/api/v1/snapshot").status_code == 503
        assert call(server, "GET", "/api/v1/snapshot", "theirs").status_code == 401
    assert re.findall(r"Bearer (\w+)", "".join(upstream.requests)) == ["theirs"] * bool(upstream_token)


def test_workers_start_on_request_up_to_the_maximum(tmp_path, home):
    (home / "config.toml").write_text("[engine]\nworkers = 2\ngrace = 0\n")
    with ServerProcess(tmp_path, "--target", "jobs.db", env={"QTOP_TOKEN": "t0ken"}) as server:
        try:
            assert [call(server, "GET", "/queue/worker").status_code for _ in range(3)] == [200] * 3
            status = {"tasks": 0, "futureTasks": 0, "workers": 2, "maxWorkers": 2, "workerLifetime": "595s"}
            assert call(server, "GET", "/queue/status").json() == status
            supervisors = psutil.Process(server.process.pid).children()
            assert ["QTOP_TOKEN" in each.environ() for each in supervisors] == [False, False]
            call(server, "POST", "/api/v1/jobs", json=[{"task": "sleep", "args": ["0"]}])
            eventually(lambda: call(server, "GET", "/api/v1/job?id=1").json()["state"] == "processed")
        finally:
            for supervisor in psutil.Process(server.process.pid).children():
                supervisor.terminate()
        eventually(lambda: call(server, "GET", "/queue/status").json()["workers"] == 0)


def test_an_outside_consumer_appears_goes_stale_and_is_unregistered(tmp_path, home, qtop):
    (home / "config.toml").write_text("[engine]\nheartbeat = 0.1\nstale_after = 0.3\n")
    env = {"QTOP_TOKEN": "t0ken"}
    with ServerProcess(tmp_path, "--target", "jobs.db", env=env) as server:
        call(server, "POST", "/workers", json={"workerId": "go:1", "name": "mailer", "queues": ["mail"]})
        call(server, "POST", "/workers/go:1/heartbeat", json={"processed": 12})
        eventually(lambda: call(server, "GET", "/workers").json()["data"]["stats"]["active"] == 0)
        (row,) = json.loads(qtop("workers", "--json", "--target", server.url, env=env).stdout)
        assert (row["name"], row["queues"], row["status"], row["processed"]) == (
            "mailer",
            ["mail"],
            "stale",
            12,
        )
        assert qtop("unregister", "go:1", "--yes", "--target", server.url, env=env).returncode == 0
        assert call(server, "GET", "/workers").json()["data"]["workers"] == []


def test_it_serves_a_real_bunqueue(tmp_path, qtop):
    (tmp_path / "theirs").write_text(bunqueue.TOKEN)
    env = {"QTOP_TOKEN": "t0ken"}
    with (
        bunqueue.Bunqueue(tmp_path) as real,
        ServerProcess(tmp_path, "--target", real.url, "--target-token-file", "theirs", env=env) as server,
    ):
        real.http.post("/workers", json={"workerId": "mail:1", "queues": ["mail"]})
        real.http.post("/queues/mail/jobs", json={"name": "send", "data": {}})
        assert 'qtop_jobs{queue="mail",state="pending"} 1.0' in call(server, "GET", "/metrics").text
        ours, theirs = (
            call(server, "GET", "/workers").json()["data"],
            real.http.get("/workers").json()["data"],
        )
        assert set(ours["stats"]) == set(theirs["stats"])
        assert set(ours["workers"][0]) == {"name", *theirs["workers"][0]}
        assert json.loads(qtop(server.url, "--json", env=env).stdout)["kind"] == "bunqueue"
        assert (
            "does not come back"
            in qtop("unregister", "mail:1", "--target", server.url, env=env, input="y").stderr
        )
        assert real.workers() == []


def test_tls(tmp_path, qtop):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    env = {"QTOP_TOKEN": "t0ken"}
    with ServerProcess(tmp_path, "--tls-cert", "cert.pem", "--tls-key", "key.pem", env=env) as server:
        assert server.url.startswith("https://")
        assert json.loads(qtop(server.url, "--json", "--ca-file", "ca.pem", env=env).stdout)["status"] == "ok"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Address already in use. Choose another --port."),
        (["--tls-cert", "cert.pem"], "needs both"),
        (["--tls-cert", "none.pem", "--tls-key", "none.pem"], "No such file"),
        (["--token-file", "none"], "Cannot read the token file none"),
    ],
)
def test_a_start_that_fails_says_why_and_makes_no_store(tmp_path, qtop, flags, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = qtop("serve", "--target", "jobs.db", "--port", taken.getsockname()[1], *flags)
    assert result.returncode != 0
    assert words in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "jobs.db").exists()
